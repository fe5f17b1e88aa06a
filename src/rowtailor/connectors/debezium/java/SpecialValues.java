package rowtailor;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.Struct;

/**
 * Unavailable values and nested arrays, which Connect's schemas cannot describe. These classes pass
 * Connect's validation, and ValueWriter recognises them.
 */
final class SpecialValues {
    static final String UNAVAILABLE_MARKER = "__debezium_unavailable_value";
    private static final byte[] MARKER_BYTES = UNAVAILABLE_MARKER.getBytes(StandardCharsets.UTF_8);
    /** A connector makes its placeholders once, so their identity tells them from a user's values. */
    private static final Set<Object> PLACEHOLDERS =
            Collections.synchronizedSet(Collections.newSetFromMap(new IdentityHashMap<>()));

    static {
        addPlaceholder(MARKER_BYTES);
    }

    interface Unavailable {}

    static void addPlaceholder(Object placeholder) {
        PLACEHOLDERS.add(placeholder instanceof ByteBuffer buffer ? buffer.array() : placeholder);
    }

    /** Whether this is a user's own value that has the text of a placeholder. */
    static boolean isLiteralMarker(Object value) {
        if (value instanceof String text) {
            return text.equals(UNAVAILABLE_MARKER) && !PLACEHOLDERS.contains(text);
        } else if (value instanceof byte[] bytes) {
            return Arrays.equals(bytes, MARKER_BYTES) && !PLACEHOLDERS.contains(bytes);
        } else if (value instanceof ByteBuffer buffer) {
            return buffer.hasArray() && isLiteralMarker(buffer.array());
        } else if (value instanceof List<?> items) {
            return items.size() == 1 && isLiteralMarker(items.get(0));
        }
        return value instanceof Map<?, ?> map && map.size() == 1 && isLiteralMarker(map.values().iterator().next());
    }

    static Object unavailable(Schema schema) {
        return switch (schema.type()) {
            case ARRAY -> new UnavailableArray();
            case STRUCT -> new UnavailableStruct(schema);
            default -> MARKER_BYTES;
        };
    }

    private static final class UnavailableArray extends ArrayList<Object> implements Unavailable {}

    private static final class UnavailableStruct extends Struct implements Unavailable {
        UnavailableStruct(Schema schema) {
            super(schema);
        }

        @Override
        public void validate() {}
    }

    static final class NestedArray extends ArrayList<Object> {
        final List<?> rows;

        NestedArray(List<?> rows) {
            this.rows = rows;
        }
    }

    private SpecialValues() {}
}
