import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;

/** Connects to a JDBC URL and runs one query twice. Prints each result, or its SQLSTATE. */
public class SelectTwice {
    public static void main(String[] arguments) throws SQLException {
        try (Connection connection = DriverManager.getConnection(arguments[0])) {
            for (int attempt = 0; attempt < 2; attempt++) {
                try (ResultSet rows = connection.prepareStatement("SELECT 7").executeQuery()) {
                    rows.next();
                    System.out.println(rows.getInt(1));
                } catch (SQLException error) {
                    System.out.println(error.getSQLState());
                }
            }
        }
    }
}
