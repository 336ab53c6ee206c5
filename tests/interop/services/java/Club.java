import com.zaxxer.hikari.HikariConfig;
import com.zaxxer.hikari.HikariDataSource;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.SQLTransientConnectionException;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.Callable;
import javax.servlet.http.HttpServlet;
import javax.servlet.http.HttpServletRequest;
import javax.servlet.http.HttpServletResponse;
import org.eclipse.jetty.server.Server;
import org.eclipse.jetty.servlet.ServletContextHandler;
import org.eclipse.jetty.servlet.ServletHolder;
import org.eclipse.jetty.util.ajax.JSON;
import org.postgresql.ds.PGSimpleDataSource;

/** A club's memberships, on Jetty. It has two bugs, which REPAIRED=1 mends. */
public class Club {
    static final boolean REPAIRED = "1".equals(System.getenv("REPAIRED"));
    // A little over a second, since a new JVM is slow at its first TLS handshake.
    static final Duration TIMEOUT = Duration.ofMillis(1500);
    // Three attempts in all, of which the last comes after a quick restart is over.
    static final long[] PAUSES = {250, 1250};
    static final int FEE = 4900;

    static final HttpClient http = HttpClient.newHttpClient();
    static HikariDataSource pool;
    static Connection shared;

    public static void main(String[] arguments) throws Exception {
        openDatabase(URI.create(System.getenv("DATABASE_URL")));
        execute("CREATE TABLE IF NOT EXISTS members (id uuid PRIMARY KEY, name text NOT NULL)");
        execute("CREATE TABLE IF NOT EXISTS renewals"
                + " (id uuid PRIMARY KEY, member uuid REFERENCES members, charge text)");

        ServletContextHandler routes = new ServletContextHandler();
        routes.addServlet(route("GET", 200, request -> Map.of("status", "ok")), "/health");
        routes.addServlet(route("POST", 201, Club::join), "/members");
        routes.addServlet(route("POST", 201, Club::renew), "/renewals");
        routes.addServlet(route("GET", 200, Club::accountPage), "/accounts/*");
        int port = Integer.parseInt(System.getenv("PORT"));
        Server server = new Server(new InetSocketAddress("127.0.0.1", port));
        server.setHandler(routes);
        server.start();
        server.join();
    }

    static Map<String, ?> join(HttpServletRequest request) throws Exception {
        UUID id = UUID.randomUUID();
        execute("INSERT INTO members VALUES (?, ?) ON CONFLICT DO NOTHING", id, required(request, "name"));
        return Map.of("id", id.toString());
    }

    static Map<String, ?> renew(HttpServletRequest request) throws Exception {
        UUID id = UUID.randomUUID();
        UUID member = UUID.fromString(required(request, "member"));
        Object charge = charge(id);
        try {
            execute("INSERT INTO renewals VALUES (?, ?, ?) ON CONFLICT DO NOTHING", id, member, charge);
        } catch (SQLException error) {
            if (unanswered(error)) {
                // The row may have been stored all the same.
                optional(() -> execute("DELETE FROM renewals WHERE id = ?", id));
            }
            payments("/v1/refunds", Map.of("charge", charge), "refund-" + id);
            throw error;
        }
        return Map.of("id", id.toString());
    }

    /** Each panel of the page is left out if it cannot be loaded. */
    static Map<String, ?> accountPage(HttpServletRequest request) {
        UUID member = UUID.fromString(String.valueOf(request.getPathInfo()).substring(1));
        String renewals = "SELECT count(*) FROM renewals WHERE member = ?";
        URI offers = URI.create(System.getenv("CATALOG_URL") + "/offers");
        Map<String, Object> page = new HashMap<>();
        page.put("renewals", optional(() -> execute(renewals, member)));
        page.put("catalog", optional(() -> send(HttpRequest.newBuilder(offers).timeout(TIMEOUT))));
        return page;
    }

    static Object charge(UUID renewal) throws Exception {
        String reference = renewal.toString();
        Map<String, ?> body = Map.of("amount", FEE, "reference", reference);
        try {
            return payments("/v1/charges", body, "charge-" + renewal);
        } catch (IOException error) {
            // The card may have been charged all the same.
            optional(() -> payments("/v1/refunds", Map.of("reference", reference), "refund-" + renewal));
            throw error;
        }
    }

    /** Returns the id of the new charge or refund. */
    static Object payments(String path, Map<String, ?> body, String key) throws Exception {
        HttpRequest.Builder request = HttpRequest.newBuilder(URI.create(System.getenv("PAYMENTS_URL") + path))
                .header("Content-Type", "application/json")
                .header("Idempotency-Key", key)
                .POST(HttpRequest.BodyPublishers.ofString(JSON.toString(body)));
        // Bug (long_wait): HttpClient has no timeout by default, so it waits as long as payments is silent.
        if (REPAIRED) {
            // The timeout covers the connection too.
            request.timeout(TIMEOUT);
        }
        return retry(() -> send(request)).get("id");
    }

    static Map<?, ?> send(HttpRequest.Builder request) throws IOException, InterruptedException {
        HttpResponse<String> response = http.send(request.build(), HttpResponse.BodyHandlers.ofString());
        if (response.statusCode() >= 300) {
            throw new IllegalStateException(response.uri() + " answered " + response.statusCode());
        }
        return (Map<?, ?>) JSON.parse(response.body());
    }

    static void openDatabase(URI url) throws SQLException {
        PGSimpleDataSource source = new PGSimpleDataSource();
        source.setUrl("jdbc:postgresql://" + url.getHost() + ":" + url.getPort() + url.getPath());
        String[] login = url.getUserInfo().split(":", 2);
        source.setUser(login[0]);
        source.setPassword(login[1]);
        source.setConnectTimeout(1);
        source.setSocketTimeout(1);
        if (REPAIRED) {
            // A pool replaces the connections that break.
            HikariConfig config = new HikariConfig();
            config.setDataSource(source);
            config.setMaximumPoolSize(2);
            config.setConnectionTimeout(1000);
            config.setValidationTimeout(500);
            // On a busy machine, a new JVM's first login takes longer than those timeouts.
            config.setInitializationFailTimeout(30_000);
            pool = new HikariDataSource(config);
        } else {
            // Bug (no_recovery): nothing reopens this one connection once it has broken.
            shared = source.getConnection();
        }
    }

    /** Runs a statement that is safe to repeat, and returns the first value of its result, if any. */
    static Object execute(String sql, Object... values) throws Exception {
        return retry(() -> {
            if (REPAIRED) {
                try (Connection connection = pool.getConnection()) {
                    return executeOn(connection, sql, values);
                }
            }
            synchronized (shared) {
                return executeOn(shared, sql, values);
            }
        });
    }

    static Object executeOn(Connection connection, String sql, Object[] values) throws SQLException {
        try (PreparedStatement statement = connection.prepareStatement(sql)) {
            for (int index = 0; index < values.length; index++) {
                statement.setObject(index + 1, values[index]);
            }
            ResultSet rows = statement.execute() ? statement.getResultSet() : null;
            return rows != null && rows.next() ? rows.getObject(1) : null;
        }
    }

    /** Whether the call got no answer, so that its work may or may not have been done. */
    static boolean unanswered(Exception error) {
        if (error instanceof SQLException failure) {
            // These states say that the connection broke, or that the server is shutting down.
            return failure instanceof SQLTransientConnectionException
                    || String.valueOf(failure.getSQLState()).matches("08...|57P0.");
        }
        return error instanceof IOException;
    }

    static <T> T retry(Callable<T> call) throws Exception {
        for (long pause : PAUSES) {
            try {
                return call.call();
            } catch (Exception error) {
                if (!unanswered(error)) {
                    throw error;
                }
                Thread.sleep(pause);
            }
        }
        return call.call();
    }

    /** Null if the call fails, for what a request can do without. */
    static Object optional(Callable<?> call) {
        try {
            return call.call();
        } catch (Exception error) {
            System.err.println("going on without: " + error);
            return null;
        }
    }

    static String required(HttpServletRequest request, String name) {
        String value = request.getParameter(name);
        if (value == null) {
            throw new IllegalArgumentException(name + " is missing");
        }
        return value;
    }

    interface Action {
        Map<String, ?> run(HttpServletRequest request) throws Exception;
    }

    static ServletHolder route(String method, int status, Action action) {
        return new ServletHolder(new HttpServlet() {
            @Override
            protected void service(HttpServletRequest request, HttpServletResponse response)
                    throws IOException {
                if (!request.getMethod().equals(method)) {
                    response.sendError(405);
                    return;
                }
                Map<String, ?> body;
                try {
                    body = action.run(request);
                    response.setStatus(status);
                } catch (IllegalArgumentException error) {
                    body = Map.of("error", error.getMessage());
                    response.setStatus(400);
                } catch (Exception error) {
                    System.err.println(method + " " + request.getRequestURI() + " failed: " + error);
                    body = Map.of("error", "please try again later");
                    response.setStatus(503);
                }
                response.setContentType("application/json");
                response.getWriter().print(JSON.toString(body));
            }
        });
    }
}
