package ringgate.client;

import static java.nio.charset.StandardCharsets.US_ASCII;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Base64;
import java.util.HexFormat;
import java.util.List;
import java.util.zip.Deflater;
import java.util.zip.GZIPOutputStream;

/** A batch as the body of a REST Proxy v2 request. */
final class Body {
    private static final int SMALLEST_COMPRESSED = 512;
    private static final int GZIP_BUFFER = 16 << 10;

    final Format format;
    final boolean gzipped;
    byte[] bytes;
    int length;

    /** {@code origin} is {@code PRODUCER_ID:RUN} if records carry the sequence header, else null. */
    Body(List<Entry> entries, boolean compress, String origin) throws IOException {
        format = entries.stream().map(entry -> entry.format).reduce(Format.JSON, Format::atLeast);
        bytes = new byte[Math.toIntExact(entries.stream().mapToLong(entry -> entry.size).sum())];
        ascii("{\"records\":[");
        for (Entry entry : entries) {
            record(entry, origin);
        }
        endList();
        ascii("}");
        gzipped = compress && length >= SMALLEST_COMPRESSED;
        if (gzipped) {
            gzip();
        }
    }

    private void record(Entry entry, String origin) {
        ascii("{");
        if (entry.key != null) {
            ascii("\"key\":");
            field(entry.key, format.atLeast(Format.TEXT));
            ascii(",");
        }
        ascii("\"value\":");
        if (entry.value == null) {
            ascii("null");
        } else {
            field(entry.value, format);
        }
        List<Header> headers = entry.headers;
        if (origin != null) {
            headers = new ArrayList<>(headers);
            headers.add(Header.of(Client.SEQUENCE_HEADER, origin + ':' + entry.sequence));
        }
        if (!headers.isEmpty()) {
            ascii(",\"headers\":[");
            for (Header header : headers) {
                ascii("{\"key\":");
                field(header.name, Format.TEXT);
                ascii(",\"value\":");
                field(header.value, Format.BINARY);
                ascii("},");
            }
            endList();
        }
        ascii("},");
    }

    /** Replaces the comma after the last element. */
    private void endList() {
        bytes[length - 1] = ']';
    }

    private void field(byte[] content, Format as) {
        if (as == Format.JSON) {
            append(content, 0, content.length);
            return;
        }
        ascii("\"");
        if (as == Format.TEXT) {
            escape(content);
        } else {
            byte[] base64 = Base64.getEncoder().encode(content);
            append(base64, 0, base64.length);
        }
        ascii("\"");
    }

    private void escape(byte[] utf8) {
        int plainFrom = 0;
        for (int i = 0; i < utf8.length; i++) {
            byte each = utf8[i];
            if (each == '"' || each == '\\') {
                append(utf8, plainFrom, i);
                ascii("\\");
                plainFrom = i;
            } else if (each >= 0 && each < ' ') {
                append(utf8, plainFrom, i);
                ascii("\\u00" + HexFormat.of().toHexDigits(each));
                plainFrom = i + 1;
            }
        }
        append(utf8, plainFrom, utf8.length);
    }

    private void ascii(String text) {
        append(text.getBytes(US_ASCII), 0, text.length());
    }

    private void append(byte[] source, int from, int to) {
        int needed = Math.addExact(length, to - from);
        if (needed > bytes.length) {
            bytes = Arrays.copyOf(bytes, Math.max(needed, bytes.length * 2));
        }
        System.arraycopy(source, from, bytes, length, to - from);
        length = needed;
    }

    private void gzip() throws IOException {
        ByteArrayOutputStream packed = new ByteArrayOutputStream(length / 4);
        try (GZIPOutputStream gzip = new GZIPOutputStream(packed, GZIP_BUFFER) {
            {
                def.setLevel(Deflater.BEST_SPEED);
            }
        }) {
            gzip.write(bytes, 0, length);
        }
        bytes = packed.toByteArray();
        length = bytes.length;
    }
}
