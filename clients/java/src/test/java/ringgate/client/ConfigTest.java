package ringgate.client;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.time.Duration;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class ConfigTest {
    private final Config config = new Config(" HTTP://[::1]:80/k/ ");

    @ParameterizedTest
    @ValueSource(strings = {"", "a:80", "ftp://a", "http://a:99999", "http://me:hunter2@a"})
    void urlsAreCheckedWithoutShowingSecrets(String url) {
        assertFalse(assertThrows(IllegalArgumentException.class, () -> new Config(url)).toString().contains("hunter2"));
    }

    @Test
    void whatAnEditorLeavesIsDropped() {
        assertEquals("HTTP://[::1]:80/k", config.urls.get(0).toString());
        assertEquals("hunter2", config.token("\uFEFFhunter2\r\n").token);
    }

    @Test
    void nothingCanAddAnHttpHeader() {
        assertThrows(IllegalArgumentException.class, () -> config.producerId("a\r\nb:c"));
        assertThrows(IllegalArgumentException.class, () -> config.token("a\r\nb:c"));
    }

    @Test
    void recordsMustNotExpireWhileTheyLinger() {
        assertThrows(IllegalArgumentException.class, config.linger(Duration.ofSeconds(Long.MAX_VALUE))::checkedCopy);
    }
}
