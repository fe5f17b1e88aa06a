package rowtailor;

import com.fasterxml.jackson.core.JsonGenerator;
import java.io.IOException;
import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import org.apache.kafka.common.utils.Utils;
import org.apache.kafka.connect.data.Date;
import org.apache.kafka.connect.data.Decimal;
import org.apache.kafka.connect.data.Field;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.Time;
import org.apache.kafka.connect.data.Timestamp;

/** JsonConverter's encoding, settled once for each schema. A null stays null, whatever the default. */
interface ValueWriter {
    void write(JsonGenerator json, Object value) throws IOException;

    default void writeOrNull(JsonGenerator json, Object value) throws IOException {
        if (value == null) {
            json.writeNull();
        } else {
            write(json, value);
        }
    }

    /** Writes many values as one array. StructWriter writes an array for each field instead. */
    default void writeColumn(JsonGenerator json, Object[] values, List<String> blocks) throws IOException {
        json.writeStartArray();
        for (Object value : values) {
            writeOrNull(json, value);
        }
        json.writeEndArray();
    }

    static ValueWriter of(Schema schema) {
        if (schema == null) {
            return JsonGenerator::writeObject;
        }
        return switch (String.valueOf(schema.name())) {
            case Decimal.LOGICAL_NAME -> (json, value) -> json.writeBinary(Decimal.fromLogical(schema, (BigDecimal) value));
            case Date.LOGICAL_NAME -> (json, value) -> json.writeNumber(Date.fromLogical(schema, (java.util.Date) value));
            case Time.LOGICAL_NAME -> (json, value) -> json.writeNumber(Time.fromLogical(schema, (java.util.Date) value));
            case Timestamp.LOGICAL_NAME -> (json, value) -> json.writeNumber(((java.util.Date) value).getTime());
            default -> ofWireType(schema);
        };
    }

    /** Writes only the fields of a struct that these paths name, such as "op" and "source.table". */
    static ValueWriter ofSome(Schema struct, List<String> paths) {
        Function<Field, List<String>> inside = field -> paths.stream()
                .filter(path -> path.startsWith(field.name() + "."))
                .map(path -> path.substring(field.name().length() + 1))
                .toList();
        List<Field> fields = struct.fields().stream()
                .filter(field -> paths.contains(field.name()) || !inside.apply(field).isEmpty())
                .toList();
        return new StructWriter(fields, field ->
                paths.contains(field.name()) ? of(field.schema()) : ofSome(field.schema(), inside.apply(field)));
    }

    private static ValueWriter ofWireType(Schema schema) {
        return switch (schema.type()) {
            case INT8, INT16, INT32, INT64 -> (json, value) -> json.writeNumber(((Number) value).longValue());
            case FLOAT32 -> (json, value) -> json.writeNumber((Float) value);
            case FLOAT64 -> (json, value) -> json.writeNumber((Double) value);
            case BOOLEAN -> (json, value) -> json.writeBoolean((Boolean) value);
            case STRING -> (json, value) -> json.writeString((String) value);
            case BYTES -> (json, value) ->
                    json.writeBinary(value instanceof ByteBuffer buffer ? Utils.toArray(buffer) : (byte[]) value);
            case ARRAY -> orUnavailable(ofArray(of(schema.valueSchema())));
            case MAP -> ofMap(schema.keySchema(), of(schema.valueSchema()));
            case STRUCT -> new StructWriter(schema.fields(), field -> of(field.schema()));
        };
    }

    private static ValueWriter orUnavailable(ValueWriter writer) {
        return (json, value) -> {
            if (value instanceof SpecialValues.Unavailable) {
                json.writeString(SpecialValues.UNAVAILABLE_MARKER);
            } else {
                writer.write(json, value);
            }
        };
    }

    private static ValueWriter ofArray(ValueWriter items) {
        return (json, value) -> {
            json.writeStartArray();
            if (value instanceof SpecialValues.NestedArray nested) {
                for (Object row : nested.rows) {
                    ofArray(items).write(json, row);
                }
            } else {
                for (Object item : (Collection<?>) value) {
                    items.writeOrNull(json, item);
                }
            }
            json.writeEndArray();
        };
    }

    private static ValueWriter ofMap(Schema keySchema, ValueWriter values) {
        if (keySchema.type() == Schema.Type.STRING) {
            return (json, value) -> {
                json.writeStartObject();
                for (Map.Entry<?, ?> entry : ((Map<?, ?>) value).entrySet()) {
                    json.writeFieldName((String) entry.getKey());
                    values.writeOrNull(json, entry.getValue());
                }
                json.writeEndObject();
            };
        }
        ValueWriter keys = of(keySchema);
        ValueWriter pairs = ofArray((json, value) -> {
            Map.Entry<?, ?> entry = (Map.Entry<?, ?>) value;
            json.writeStartArray();
            keys.writeOrNull(json, entry.getKey());
            values.writeOrNull(json, entry.getValue());
            json.writeEndArray();
        });
        return (json, value) -> pairs.write(json, ((Map<?, ?>) value).entrySet());
    }
}
