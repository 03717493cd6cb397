import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.common.TopicPartition;

/** Obeys lines of "create NAME PARTITIONS" and "delete NAME", so that no JVM starts mid-run. */
public final class Topics {
    private Topics() {}

    public static void main(String[] arguments) throws Exception {
        var commands = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        try (Admin admin = Admin.create(Map.<String, Object>of("bootstrap.servers", arguments[0]))) {
            for (String line; (line = commands.readLine()) != null; System.out.println("done")) {
                String[] words = line.split(" ");
                if (words[0].equals("create")) {
                    create(admin, words[1], Integer.parseInt(words[2]));
                } else {
                    admin.deleteTopics(List.of(words[1])).all().get();
                }
            }
        }
    }

    /** Returns once every partition's leader answers. */
    private static void create(Admin admin, String name, int partitions) throws Exception {
        admin.createTopics(List.of(new NewTopic(name, partitions, (short) 1))).all().get();
        while (!admin.listTopics().names().get().contains(name)) {
            Thread.sleep(10);
        }
        Map<TopicPartition, OffsetSpec> ends = IntStream.range(0, partitions).boxed()
                .collect(Collectors.toMap(p -> new TopicPartition(name, p), p -> OffsetSpec.latest()));
        admin.listOffsets(ends).all().get();
    }
}
