package ringgate.client;

/** What one attempt did for one record: where it was written or, if that is null, why not. */
record Verdict(Written written, Outcome outcome, boolean retriable, String reason) {
    private static final int LONGEST_REASON = 300;

    static Verdict retry(Outcome outcome, String reason) {
        return new Verdict(null, outcome, true, printable(reason));
    }

    static Verdict fail(Outcome outcome, String reason) {
        return new Verdict(null, outcome, false, printable(reason));
    }

    /** A server's text ends up in logs and terminals. */
    private static String printable(String text) {
        StringBuilder tame = new StringBuilder();
        text.codePoints()
                .limit(LONGEST_REASON)
                .forEach(point -> tame.appendCodePoint(Character.isISOControl(point) ? ' ' : point));
        return tame.toString();
    }
}
