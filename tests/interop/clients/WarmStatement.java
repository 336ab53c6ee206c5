import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;

/**
 * Retries an INSERT that pgjdbc has used often enough to prepare on the server. The retry is on a new
 * connection, where the statement is cold, so its Bind has other format codes.
 */
public class WarmStatement {
    static final String URL = "jdbc:postgresql://" + System.getenv("BROWNOUT_PROXY_UP") + "/postgres";

    public static void main(String[] args) throws SQLException {
        try (Connection warm = DriverManager.getConnection(URL, "postgres", "")) {
            // These send no COMMIT, so a fault on COMMIT waits for the last order.
            for (int number = 1001; number <= 1008; number++) {
                insert(warm, number);
            }
            insertAndCommit(warm, 1009);
        } catch (SQLException lost) {
            try (Connection cold = DriverManager.getConnection(URL, "postgres", "")) {
                insertAndCommit(cold, 1009);
            }
        }
    }

    static void insertAndCommit(Connection connection, int number) throws SQLException {
        connection.setAutoCommit(false);
        insert(connection, number);
        connection.commit();
    }

    static void insert(Connection connection, int number) throws SQLException {
        try (var insert = connection.prepareStatement("INSERT INTO orders (number) VALUES (?) RETURNING id")) {
            insert.setInt(1, number);
            insert.executeQuery().close();
        }
    }
}
