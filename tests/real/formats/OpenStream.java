import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.SubmissionPublisher;

/** Streams each line of standard input as it comes, in one request, and prints the reply. */
public final class OpenStream {
    private OpenStream() {}

    public static void main(String[] arguments) throws Exception {
        var body = new SubmissionPublisher<ByteBuffer>();
        var request = HttpRequest.newBuilder(URI.create(arguments[0]))
                .header("Content-Type", "application/json")
                .POST(HttpRequest.BodyPublishers.fromPublisher(body))
                .build();
        var response = HttpClient.newHttpClient().sendAsync(request, HttpResponse.BodyHandlers.ofString());
        while (!body.hasSubscribers() && !response.isDone()) {
            Thread.sleep(10);
        }
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        input.lines().forEach(line -> body.submit(ByteBuffer.wrap(line.getBytes(StandardCharsets.UTF_8))));
        body.close();
        System.out.print(response.get().body());
    }
}
