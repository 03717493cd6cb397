package ringgate.client;

/** A record that was not confirmed. It has no stack trace, so that a refusal stays cheap. */
public final class Failure extends RuntimeException {
    private static final long serialVersionUID = 1;

    /** See {@link #outcome()}. */
    private final Outcome outcome;

    /** See {@link #kind()}. */
    private final Cause kind;

    Failure(Outcome outcome, Cause kind, String reason) {
        super(reason, null, false, false);
        this.outcome = outcome;
        this.kind = kind;
    }

    /** {@return whether the record may be in Kafka all the same} */
    public Outcome outcome() {
        return outcome;
    }

    /** {@return the kind of failure} */
    public Cause kind() {
        return kind;
    }

    @Override
    public String getMessage() {
        return (outcome == Outcome.UNKNOWN ? "perhaps written: " : "not written: ") + super.getMessage();
    }
}
