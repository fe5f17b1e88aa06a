package rowtailor;

import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.Struct;

/**
 * Unavailable values and nested arrays, which Connect's schemas cannot describe. These classes pass
 * Connect's validation, and ValueWriter recognises them.
 */
final class SpecialValues {
    static final String UNAVAILABLE_MARKER = "__debezium_unavailable_value";

    interface Unavailable {}

    static Object unavailable(Schema schema) {
        return switch (schema.type()) {
            case ARRAY -> new UnavailableArray();
            case STRUCT -> new UnavailableStruct(schema);
            default -> UNAVAILABLE_MARKER.getBytes(StandardCharsets.UTF_8);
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
