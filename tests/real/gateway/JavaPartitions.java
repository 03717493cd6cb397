import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.StringSerializer;

/** Sends each key through Kafka's own producer: BROKERS TOPIC COUNT. */
public final class JavaPartitions {
    private JavaPartitions() {}

    public static void main(String[] arguments) throws Exception {
        Map<String, Object> settings = Map.of("bootstrap.servers", arguments[0]);
        StringSerializer text = new StringSerializer();
        try (KafkaProducer<String, String> producer = new KafkaProducer<>(settings, text, text)) {
            List<Future<RecordMetadata>> sent = new ArrayList<>();
            for (int number = 0; number < Integer.parseInt(arguments[2]); number++) {
                String key = "\u00e9".repeat(number % 5) + number;
                sent.add(producer.send(new ProducerRecord<>(arguments[1], key, "")));
            }
            for (Future<RecordMetadata> receipt : sent) {
                receipt.get();
            }
        }
    }
}
