package ringgate.client;

/** The body formats, cheapest first. Each can carry whatever those before it can. */
enum Format {
    JSON("application/vnd.kafka.json.v2+json"),
    TEXT("application/vnd.kafka.text.v2+json"),
    BINARY("application/vnd.kafka.binary.v2+json");

    final String contentType;

    Format(String contentType) {
        this.contentType = contentType;
    }

    Format atLeast(Format other) {
        return compareTo(other) >= 0 ? this : other;
    }
}
