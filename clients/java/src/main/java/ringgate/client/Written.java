package ringgate.client;

/**
 * Where a record is in Kafka. Every in-sync replica has it.
 *
 * @param partition the record's partition
 * @param offset its offset there, or -1 if the broker gave none
 * @param overflowTopic the overflow topic that took it, or null if it went to the topic named
 */
public record Written(int partition, long offset, String overflowTopic) {}
