import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;

/** Asks for a URL with a connect timeout, and prints the body or each cause of the failure. */
public class Connect {
    public static void main(String[] arguments) throws InterruptedException {
        HttpClient client = HttpClient.newBuilder().connectTimeout(Duration.ofSeconds(Long.parseLong(arguments[1]))).build();
        try {
            HttpRequest request = HttpRequest.newBuilder(URI.create(arguments[0])).build();
            System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
        } catch (IOException failure) {
            for (Throwable cause = failure; cause != null; cause = cause.getCause()) {
                System.out.println(cause);
            }
        }
    }
}
