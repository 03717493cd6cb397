package ringgate.client;

/** What is known of a record that failed. */
public enum Outcome {
    /** It is not in Kafka and never will be. Sending it again cannot duplicate it. */
    NOT_WRITTEN,
    /** It may be in Kafka. */
    UNKNOWN
}
