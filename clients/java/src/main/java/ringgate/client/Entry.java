package ringgate.client;

import java.util.List;
import java.util.concurrent.CompletableFuture;

/** A record on the queue. */
final class Entry {
    /** What the queue spends on a record, or on a header, beside its bytes. */
    private static final int RECORD_OVERHEAD = 128;

    private static final int HEADER_OVERHEAD = 32;

    final byte[] key;
    final byte[] value;
    final List<Header> headers;

    /** The cheapest format that stores the record unchanged. */
    final Format format;

    /** What it counts against the limits in bytes. */
    final long size;

    final CompletableFuture<Written> future = new CompletableFuture<>();
    long sequence;
    long queuedAt;

    /** An earlier attempt may have written it, whatever later ones say. */
    boolean perhapsWritten;

    Entry(byte[] key, byte[] value, Header[] headers, Format format) {
        this.key = key;
        this.value = value;
        this.headers = List.of(headers);
        this.format = format;
        long bytes = RECORD_OVERHEAD + (key == null ? 0L : key.length) + (value == null ? 0L : value.length);
        for (Header header : headers) {
            bytes += HEADER_OVERHEAD + (long) header.name.length + header.value.length;
        }
        size = bytes;
    }
}
