package ringgate.client;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

class QueueTest {
    private record Batch(Lane lane, List<Entry> entries) {}

    private final Config config = new Config("http://127.0.0.1:1");
    private final Queue queue = new Queue(config);
    private long now;

    private boolean push(int key, int bytes) {
        Entry entry = new Entry(new byte[] {(byte) key}, new byte[bytes], new Header[0], Format.BINARY);
        boolean hasRoom = queue.hasRoom(entry);
        if (hasRoom) {
            queue.push("t", entry, now);
        }
        return hasRoom;
    }

    private Batch after(long millis) {
        now += millis * 1_000_000;
        Lane lane = queue.next(now).lane();
        return lane == null ? null : new Batch(lane, lane.take());
    }

    private void answer(Batch batch, int status, String retryAfter) {
        batch.lane.finish(Answer.read(batch.entries.size(), status, retryAfter, new byte[0]), now);
    }

    @Test
    void aBatchLeavesByTimerCountSizeOrFlush() {
        config.batchRecords(3).batchBytes(1000);
        push(0, 1);
        assertNull(after(19));
        answer(after(1), 404, null);

        IntStream.range(0, 3).forEach(i -> push(0, 1));
        answer(after(0), 404, null);

        push(0, 500);
        push(0, 500);
        Batch bySize = after(0);
        assertEquals(1, bySize.entries.size());
        answer(bySize, 404, null);

        assertNull(after(0));
        queue.hurry();
        assertNotNull(after(0));
    }

    @Test
    void recordsInFlightStillCountAgainstTheBytes() {
        config.queueBytes(2500);
        assertTrue(push(0, 1000) && push(0, 1000));
        Batch batch = after(0);
        assertFalse(push(0, 1000));
        answer(batch, 404, null);
        assertTrue(push(0, 1000));
    }

    @Test
    void retryAfterIsWaitedOutEvenByAFlush() {
        push(0, 1);
        answer(after(20), 429, "3");
        queue.hurry();
        assertNull(after(2999));
        assertNotNull(after(3001));
    }

    static IntStream seeds() {
        return IntStream.range(0, 60);
    }

    @ParameterizedTest
    @MethodSource("seeds")
    void underRandomFaultsKeysKeepTheirOrderAndNoResultLies(int seed) {
        Random random = new Random(seed);
        config.queueRecords(60).batchRecords(8).deliveryTimeout(Duration.ofMillis(1500)).resendUnknown(seed % 2 == 0);
        List<Entry> log = new ArrayList<>();
        List<Batch> flying = new ArrayList<>();
        int taken = 0;
        for (int step = 0; step < 600; step++) {
            taken += push(random.nextInt(6), 1) ? 1 : 0;
            Batch batch = after(random.nextInt(10));
            if (batch != null) {
                flying.add(batch);
            }
            if (!flying.isEmpty() && random.nextBoolean()) {
                batch = flying.remove(random.nextInt(flying.size()));
                batch.lane.finish(faultyGateway(batch.entries, log, random), now);
            }
        }
        queue.abandon();

        List<Ledger.Settled> settled = queue.ledger.takeSettled();
        assertEquals(taken, settled.size());
        assertEquals(0, queue.ledger.bytes);
        for (Ledger.Settled each : settled) {
            int copies = Collections.frequency(log, each.entry());
            assertTrue(each.written() == null || copies > 0);
            assertTrue(each.written() != null || each.failure().outcome() == Outcome.UNKNOWN || copies == 0);
            assertTrue(config.resendUnknown || copies <= 1);
        }
        long[] latest = new long[6];
        log.stream().distinct().forEach(entry -> {
            assertTrue(entry.sequence >= latest[entry.key[0]]);
            latest[entry.key[0]] = entry.sequence;
        });
    }

    private static Answer faultyGateway(List<Entry> entries, List<Entry> log, Random random) {
        int count = entries.size();
        int kind = random.nextInt(8);
        if (kind < 2) {
            return kind == 0 ? Answer.read(count, 413, null, new byte[0]) : Answer.missing(count, false, "refused");
        }
        int written = Math.min(count, random.nextInt(2 * count + 1));
        log.addAll(entries.subList(0, written));
        if (kind == 2) {
            return Answer.missing(count, true, "reset");
        }
        List<Verdict> verdicts = new ArrayList<>();
        verdicts.addAll(Collections.nCopies(written, new Verdict(new Written(0, 0, null), null, false, null)));
        verdicts.addAll(Collections.nCopies(count - written, Verdict.retry(Outcome.NOT_WRITTEN, "later")));
        return new Answer(verdicts, 0, false, written < count);
    }
}
