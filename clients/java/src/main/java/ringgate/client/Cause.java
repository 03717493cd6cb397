package ringgate.client;

/** Why a record failed. */
public enum Cause {
    /** The queue had no room. */
    QUEUE_FULL,
    /** The topic's name or the JSON value is malformed, or the record outsizes the whole queue. */
    INVALID,
    /** The gateway or Kafka refused it for good. */
    REJECTED,
    /** The delivery timeout passed. */
    TIMED_OUT,
    /** No answer settled it, and it was not sent again. */
    UNCONFIRMED,
    /** The client was closed first. */
    CLOSED
}
