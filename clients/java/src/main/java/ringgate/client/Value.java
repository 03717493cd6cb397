package ringgate.client;

import static java.nio.charset.StandardCharsets.UTF_8;

/** A record's value, which Kafka stores byte for byte. */
public final class Value {
    /** A Kafka null, which deletes the key from a compacted topic. */
    public static final Value NULL = new Value(null, Format.JSON);

    /** A deeper value might be more than a gateway parses. */
    private static final int DEEPEST_EMBEDDED = 100;

    final byte[] bytes;
    private final Format declared;

    private Value(byte[] bytes, Format declared) {
        this.bytes = bytes;
        this.declared = declared;
    }

    /**
     * {@return a JSON value}
     *
     * @param json one document, of which {@code null} is a Kafka null; {@code send} refuses it if it is malformed
     */
    public static Value json(String json) {
        return json.trim().equals("null") ? NULL : new Value(json.getBytes(UTF_8), Format.JSON);
    }

    /**
     * {@return a text value}
     *
     * @param text stored as UTF-8, without quotes
     */
    public static Value text(String text) {
        return new Value(text.getBytes(UTF_8), Format.TEXT);
    }

    /**
     * {@return a value of any bytes}
     *
     * @param bytes copied, so the caller may use the array again
     */
    public static Value bytes(byte[] bytes) {
        return new Value(bytes.clone(), Format.BINARY);
    }

    /**
     * The cheapest format that stores this unchanged. Inside a JSON body, a value would lose the
     * space around it, and deep nesting might fail the request.
     */
    Format format() throws Json.Malformed {
        if (declared != Format.JSON || bytes == null) {
            return declared;
        }
        Json json = new Json(bytes);
        int depth = json.skip();
        json.end();
        boolean padded = Json.isSpace(bytes[0]) || Json.isSpace(bytes[bytes.length - 1]);
        return padded || depth > DEEPEST_EMBEDDED ? Format.TEXT : Format.JSON;
    }
}
