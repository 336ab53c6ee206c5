import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.sql.Timestamp;
import java.time.Instant;

/**
 * Stores five orders with pgjdbc, and runs a transaction again if its connection is lost. The repair
 * skips an order whose reference is already stored, which needs a unique index.
 */
public class StoreOrders {
    static final String URL = "jdbc:postgresql://" + System.getenv("BROWNOUT_PROXY_UP") + "/postgres";

    public static void main(String[] args) throws Exception {
        String insert = "INSERT INTO orders (reference, placed_at) VALUES (?, ?)";
        if (args[0].equals("repaired")) {
            insert += " ON CONFLICT (reference) DO NOTHING";
        }
        for (int number = 1001; number <= 1005; number++) {
            for (int attempt = 1; ; attempt++) {
                try (Connection connection = DriverManager.getConnection(URL, "postgres", "")) {
                    store(connection, insert, "ord-" + number);
                    break;
                } catch (SQLException error) {
                    // Class 08 is a connection exception.
                    if (!error.getSQLState().startsWith("08") || attempt == 3) {
                        throw error;
                    }
                    Thread.sleep(100L * attempt);
                }
            }
        }
    }

    static void store(Connection connection, String insert, String reference) throws SQLException {
        connection.setAutoCommit(false);
        try (var order = connection.prepareStatement(insert, new String[] {"id"});
            var line = connection.prepareStatement("INSERT INTO lines (order_id, sku) VALUES (?, ?)")) {
            order.setString(1, reference);
            order.setTimestamp(2, Timestamp.from(Instant.now()));
            order.executeUpdate();
            var keys = order.getGeneratedKeys();
            if (keys.next()) {
                line.setLong(1, keys.getLong(1));
                line.setString(2, "kettle");
                line.executeUpdate();
            }
        }
        connection.commit();
    }
}
