package ringgate.client;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class ValueTest {
    @ParameterizedTest
    @ValueSource(strings = {"0", "-0.5E+7", "true", "[]", "{}", "\"\\u00e9\\n東\"", "{ \"a\" : [1, {\"b\":null}, []], \"c\":{} }"})
    void plainJsonIsEmbedded(String json) throws Json.Malformed {
        assertEquals(Format.JSON, Value.json(json).format());
    }

    @Test
    void jsonTravelsAsTextWhereAJsonBodyWouldChangeIt() throws Json.Malformed {
        assertEquals(Value.NULL, Value.json(" null\n"));
        for (String json : new String[] {" 1", "1\n", "[".repeat(100_000) + "]".repeat(100_000)}) {
            assertEquals(Format.TEXT, Value.json(json).format());
        }
    }

    @ParameterizedTest
    @ValueSource(strings = {
        "", " ", "{", "[1,]", "[1}", "{\"a\"}", "{\"a\":1,}", "{1:1}", "01", "1.", "-", "+1", "1e", "NaN", "tru", "1 2",
        "1},{\"value\":2", "\"a", "\"\n\"", "\"\\x\"", "\"\\uZZZZ\"", "\"\\u12", "\"\\", "\uFEFF1"
    })
    void malformedJsonIsRefused(String json) {
        assertThrows(Json.Malformed.class, Value.json(json)::format);
    }
}
