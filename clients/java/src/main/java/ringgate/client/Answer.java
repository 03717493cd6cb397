package ringgate.client;

import static ringgate.client.Outcome.NOT_WRITTEN;
import static ringgate.client.Outcome.UNKNOWN;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.TimeUnit;

/**
 * What an HTTP answer, or the lack of one, means for the records of a batch.
 *
 * @param verdicts one for each record
 * @param retryAfterNanos the least time before the next attempt
 * @param halve the batch's size, or one of its records, may be to blame
 * @param backOff the gateway is in trouble: wait, and prefer another
 */
record Answer(List<Verdict> verdicts, long retryAfterNanos, boolean halve, boolean backOff) {
    private static final long LONGEST_RETRY_AFTER_SECONDS = 300;

    /** No answer came. {@code sent} tells whether any of the request left. */
    static Answer missing(int records, boolean sent, String reason) {
        Verdict verdict = Verdict.retry(sent ? UNKNOWN : NOT_WRITTEN, reason);
        // A server that refuses a large body unread may reset the connection over its 413.
        return new Answer(Collections.nCopies(records, verdict), 0, sent, true);
    }

    static Answer read(int records, int status, String retryAfter, byte[] body) {
        List<Verdict> verdicts = new ArrayList<>();
        String message = "no results";
        try {
            message = readReply(new Json(body), verdicts, message);
        } catch (Json.Malformed notFromGateway) {
            verdicts.clear();
        }
        boolean halve = false;
        if (verdicts.size() != records) {
            String reason = "HTTP " + status + ": " + message;
            halve = (status == 400 || status == 413 || status == 422) && records > 1;
            Verdict verdict = halve ? Verdict.retry(NOT_WRITTEN, reason) : byStatus(status, retryAfter, reason);
            verdicts = Collections.nCopies(records, verdict);
        }
        long seconds = retryAfter != null && retryAfter.matches("\\d{1,18}") ? Long.parseLong(retryAfter) : 0;
        long wait = TimeUnit.SECONDS.toNanos(Math.min(seconds, LONGEST_RETRY_AFTER_SECONDS));
        return new Answer(verdicts, wait, halve, !halve && verdicts.stream().anyMatch(Verdict::retriable));
    }

    private static Verdict byStatus(int status, String retryAfter, String reason) {
        // Some proxies answer a bare 503 after the gateway has taken the request.
        if (status == 408 || status == 429 || status == 503 && retryAfter != null) {
            return Verdict.retry(NOT_WRITTEN, reason);
        } else if (status >= 500) {
            return Verdict.retry(UNKNOWN, reason);
        }
        // Whatever accepts a batch without results would accept it again and again.
        return Verdict.fail(status >= 300 ? NOT_WRITTEN : UNKNOWN, reason);
    }

    /** Fills in the verdicts, and returns the reply's message if it has one. */
    private static String readReply(Json json, List<Verdict> verdicts, String message) throws Json.Malformed {
        for (boolean more = json.enter('{'); more; more = json.more('}')) {
            switch (json.name()) {
                case "message" -> message = json.string();
                case "offsets" -> {
                    for (boolean another = json.enter('['); another; another = json.more(']')) {
                        verdicts.add(readResult(json));
                    }
                }
                default -> json.skip();
            }
        }
        json.end();
        return message;
    }

    private static Verdict readResult(Json json) throws Json.Malformed {
        Long partition = null;
        Long offset = null;
        Long errorCode = null;
        String topic = null;
        String reason = "no reason given";
        Outcome outcome = UNKNOWN;
        boolean retriable = false;
        for (boolean more = json.enter('{'); more; more = json.more('}')) {
            String name = json.name();
            if (json.eatNull()) {
                continue;
            }
            switch (name) {
                case "partition" -> partition = json.integer();
                case "offset" -> offset = json.integer();
                case "error_code" -> errorCode = json.integer();
                case "topic" -> topic = json.string();
                case "error" -> reason = json.string();
                case "outcome" -> outcome = json.string().equals("not_written") ? NOT_WRITTEN : UNKNOWN;
                case "retriable" -> retriable = json.isTrue();
                default -> json.skip();
            }
        }
        if (errorCode == null && partition != null && offset != null) {
            return new Verdict(new Written(partition.intValue(), offset, topic), null, false, null);
        }
        return retriable ? Verdict.retry(outcome, reason) : Verdict.fail(outcome, reason);
    }
}
