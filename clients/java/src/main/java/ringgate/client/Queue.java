package ringgate.client;

import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.stream.Stream;

/**
 * The bounded queue: what leaves when. It does no I/O and reads no clock; times are nanoseconds
 * since the client started.
 *
 * <p>Each topic has {@code inFlight} lanes. A key always takes the same lane, as do all records
 * without a key, and a lane has one request out at a time. That is all that keeps order.
 */
final class Queue {
    /** The lane to send from or, if that is null, the time before which there is nothing to do. */
    record Next(Lane lane, long sleepUntil) {}

    final Ledger ledger = new Ledger();
    private final Config config;
    private final Map<String, Lane[]> topics = new HashMap<>();
    private long nextSequence;

    /** Records before this sequence number do not linger. */
    private long hurried;

    Queue(Config config) {
        this.config = config;
    }

    boolean hasRoom(Entry entry) {
        return ledger.pending < config.queueRecords && entry.size <= config.queueBytes - ledger.bytes;
    }

    /** Takes a record for which there is room. Returns whether a sender must look again. */
    boolean push(String topic, Entry entry, long now) {
        boolean wasHalfFull = isHalfFull();
        ledger.pending++;
        ledger.bytes += entry.size;
        entry.sequence = nextSequence++;
        entry.queuedAt = now;
        Lane[] lanes = topics.get(topic);
        if (lanes == null) {
            lanes = new Lane[config.inFlight];
            Arrays.setAll(lanes, index -> new Lane(topic, config, ledger));
            topics.put(topic, lanes);
        }
        int hash = Arrays.hashCode(entry.key) * 0x9E3779B9 >>> 16;
        return lanes[hash % lanes.length].push(entry) || isHalfFull() != wasHalfFull;
    }

    /** Lingering would then only bring refusals nearer. */
    private boolean isHalfFull() {
        return ledger.pending > config.queueRecords / 2 || ledger.bytes > config.queueBytes / 2;
    }

    /** Ends the linger of every record so far. Returns the sequence number after theirs. */
    long hurry() {
        hurried = nextSequence;
        return hurried;
    }

    boolean hasAnyBefore(long sequence) {
        return lanes().anyMatch(lane -> lane.hasAnyBefore(sequence));
    }

    long countBefore(long sequence) {
        return lanes().mapToLong(lane -> lane.countBefore(sequence)).sum();
    }

    /** Fails the records that are out of time, then finds the due lane with the oldest record. */
    Next next(long now) {
        long hurriedNow = isHalfFull() ? Long.MAX_VALUE : hurried;
        long wake = Long.MAX_VALUE;
        Lane oldest = null;
        for (var each = topics.values().iterator(); each.hasNext(); ) {
            boolean isEmpty = true;
            for (Lane lane : each.next()) {
                lane.expire(now);
                isEmpty &= lane.isEmpty();
                long due = lane.first() == null ? Long.MAX_VALUE : lane.due(hurriedNow);
                if (due > now) {
                    wake = Math.min(wake, due);
                } else if (oldest == null || lane.first().sequence < oldest.first().sequence) {
                    oldest = lane;
                }
            }
            if (isEmpty) {
                each.remove();
            }
        }
        return new Next(oldest, wake);
    }

    /** Fails every record that is left. */
    void abandon() {
        lanes().forEach(Lane::abandon);
        topics.clear();
    }

    private Stream<Lane> lanes() {
        return topics.values().stream().flatMap(Arrays::stream);
    }
}
