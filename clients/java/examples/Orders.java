import java.time.Duration;
import ringgate.client.Client;
import ringgate.client.Config;
import ringgate.client.Header;
import ringgate.client.Report;
import ringgate.client.Value;
import ringgate.client.Written;

public class Orders {
    public static void main(String[] args) {
        Client client = new Client(new Config(args[0]));

        Value order = Value.json("{\"item\":\"tea\",\"price\":19.90}");
        var delivery = client.send("orders", "user-7", order, Header.of("source", "web"));
        Written written = delivery.join(); // or whenComplete, or drop it and carry on
        System.out.println("partition " + written.partition() + ", offset " + written.offset());

        Report report = client.close(Duration.ofSeconds(10));
        System.out.println(report.undelivered() + " not delivered");
    }
}
