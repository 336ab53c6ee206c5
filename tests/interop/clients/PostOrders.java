import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Instant;
import java.util.UUID;

/** Posts five orders with HttpClient, retrying on IOException. The repair is an idempotency key. */
public class PostOrders {
    static final HttpClient CLIENT = HttpClient.newHttpClient();
    static final URI ORDERS = URI.create(System.getenv("BROWNOUT_PROXY_UP") + "/orders");

    public static void main(String[] args) throws Exception {
        for (int number = 1001; number <= 1005; number++) {
            post("ord-" + number, args[0].equals("repaired"));
        }
    }

    static void post(String order, boolean withKey) throws Exception {
        String json = """
            {"reference": "%s", "sku": "kettle", "quantity": 1}""".formatted(order);
        String key = UUID.randomUUID().toString();
        for (int attempt = 1; ; attempt++) {
            var request = HttpRequest.newBuilder(ORDERS)
                .header("Content-Type", "application/json")
                .header("X-Request-Id", UUID.randomUUID().toString())
                .header("X-Sent-At", Instant.now().toString())
                .POST(HttpRequest.BodyPublishers.ofString(json));
            if (withKey) {
                request.header("Idempotency-Key", key);
            }
            try {
                var response = CLIENT.send(request.build(), HttpResponse.BodyHandlers.ofString());
                if (response.statusCode() != 201) {
                    throw new IllegalStateException("status " + response.statusCode());
                }
                return;
            } catch (IOException lost) {
                if (attempt == 3) {
                    throw lost;
                }
                Thread.sleep(100L * attempt);
            }
        }
    }
}
