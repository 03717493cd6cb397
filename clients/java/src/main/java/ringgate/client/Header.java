package ringgate.client;

import static java.nio.charset.StandardCharsets.UTF_8;

/** A Kafka record header. */
public final class Header {
    final byte[] name;
    final byte[] value;

    private Header(String name, byte[] value) {
        this.name = name.getBytes(UTF_8);
        this.value = value;
    }

    /**
     * {@return a header whose value is text}
     *
     * @param name its name
     * @param value stored as UTF-8
     */
    public static Header of(String name, String value) {
        return new Header(name, value.getBytes(UTF_8));
    }

    /**
     * {@return a header whose value is bytes}
     *
     * @param name its name
     * @param value copied, so the caller may use the array again
     */
    public static Header of(String name, byte[] value) {
        return new Header(name, value.clone());
    }
}
