package ringgate.client;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ThreadLocalRandom;

/** Records that keep their order: one request at a time, and resends first. */
final class Lane {
    private static final long FIRST_BACKOFF_NANOS = 50_000_000L;
    private static final long LONGEST_BACKOFF_NANOS = 4_000_000_000L;
    private static final long NOT_RETRYING = -1;

    final String topic;
    private final Config config;
    private final Ledger ledger;
    private ArrayDeque<Entry> waiting = new ArrayDeque<>();
    private long waitingBytes;
    private List<Entry> flying = List.of();

    /** The most records in the next batch. It halves on a 413 and creeps back afterwards. */
    private long limit;

    private long backoffNanos = FIRST_BACKOFF_NANOS;
    private long retryAt = NOT_RETRYING;

    Lane(String topic, Config config, Ledger ledger) {
        this.topic = topic;
        this.config = config;
        this.ledger = ledger;
        limit = config.batchRecords;
    }

    boolean isEmpty() {
        return waiting.isEmpty() && flying.isEmpty();
    }

    /** The oldest record that waits, or null. */
    Entry first() {
        return waiting.peekFirst();
    }

    boolean hasAnyBefore(long sequence) {
        Entry oldest = flying.isEmpty() ? first() : flying.get(0);
        return oldest != null && oldest.sequence < sequence;
    }

    long countBefore(long sequence) {
        return flying.stream().takeWhile(entry -> entry.sequence < sequence).count()
                + waiting.stream().takeWhile(entry -> entry.sequence < sequence).count();
    }

    /** Returns whether this brought the lane's next batch forward. */
    boolean push(Entry entry) {
        boolean hadBatch = hasBatch();
        waitingBytes += entry.size;
        waiting.addLast(entry);
        return flying.isEmpty() && (waiting.size() == 1 || hasBatch() != hadBatch);
    }

    private boolean hasBatch() {
        return waiting.size() >= limit || waitingBytes >= config.batchBytes;
    }

    /** When the first waiting record may leave or, if that is sooner, runs out of time. */
    long due(long hurried) {
        long expiry = first().queuedAt + config.deliveryTimeoutNanos;
        if (!flying.isEmpty()) {
            return expiry;
        } else if (retryAt != NOT_RETRYING) {
            return Math.min(retryAt, expiry);
        }
        return first().queuedAt + (first().sequence < hurried || hasBatch() ? 0 : config.lingerNanos);
    }

    List<Entry> take() {
        flying = new ArrayList<>();
        long bytes = 0;
        do {
            bytes += first().size;
            flying.add(waiting.removeFirst());
        } while (!waiting.isEmpty() && flying.size() < limit && bytes + first().size <= config.batchBytes);
        waitingBytes -= bytes;
        if (waiting.isEmpty()) {
            // Otherwise every lane would keep the room of its longest backlog.
            waiting = new ArrayDeque<>(flying.size());
        }
        return flying;
    }

    /** Settles the records of the request that is out, or puts them back at the head. */
    void finish(Answer answer, long now) {
        pace(answer, now);
        List<Entry> again = new ArrayList<>();
        // There are none if the lane was abandoned meanwhile.
        for (int i = 0; i < flying.size(); i++) {
            Entry entry = flying.get(i);
            Verdict verdict = answer.verdicts().get(i);
            if (verdict.written() != null) {
                ledger.succeed(entry, verdict.written());
                continue;
            }
            ledger.lastError = verdict.reason();
            boolean unknown = verdict.outcome() == Outcome.UNKNOWN;
            if (verdict.retriable() && (!unknown || config.resendUnknown)) {
                entry.perhapsWritten |= unknown;
                again.add(entry);
            } else {
                ledger.fail(entry, verdict.outcome(), unknown ? Cause.UNCONFIRMED : Cause.REJECTED, verdict.reason());
            }
        }
        flying = List.of();
        ledger.resent += again.size();
        for (int i = again.size() - 1; i >= 0; i--) {
            waitingBytes += again.get(i).size;
            waiting.addFirst(again.get(i));
        }
    }

    private void pace(Answer answer, long now) {
        if (answer.halve()) {
            limit = (flying.size() + 1) / 2;
        } else if (!answer.backOff()) {
            limit = Math.min(config.batchRecords, limit + limit / 16 + 1);
        }
        if (answer.backOff()) {
            // Jitter, so that producers refused together do not return together.
            long least = Math.max(answer.retryAfterNanos(), backoffNanos / 2);
            retryAt = now + least + ThreadLocalRandom.current().nextLong(least);
            backoffNanos = Math.min(LONGEST_BACKOFF_NANOS, backoffNanos * 2);
        } else {
            retryAt = answer.halve() ? now : NOT_RETRYING;
            backoffNanos = FIRST_BACKOFF_NANOS;
        }
    }

    void expire(long now) {
        String reason = null;
        while (first() != null && first().queuedAt + config.deliveryTimeoutNanos <= now) {
            if (reason == null) {
                reason = ledger.withLastError("not delivered within " + config.deliveryTimeoutNanos / 1_000_000 + " ms");
            }
            waitingBytes -= first().size;
            ledger.fail(waiting.removeFirst(), Outcome.NOT_WRITTEN, Cause.TIMED_OUT, reason);
        }
    }

    void abandon() {
        String reason = ledger.withLastError("the client was closed first");
        flying.forEach(entry -> ledger.fail(entry, Outcome.UNKNOWN, Cause.CLOSED, reason));
        waiting.forEach(entry -> ledger.fail(entry, Outcome.NOT_WRITTEN, Cause.CLOSED, reason));
        flying = List.of();
        waiting.clear();
    }
}
