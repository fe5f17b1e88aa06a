package rowtailor;

import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.io.SerializedString;
import java.io.IOException;
import java.util.Arrays;
import java.util.List;
import java.util.function.Function;
import org.apache.kafka.connect.data.Field;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.Struct;

/** Writes some fields of a struct, or of many structs a field at a time. */
final class StructWriter implements ValueWriter {
    private final Field[] fields;
    private final SerializedString[] names;
    private final ValueWriter[] writers;
    private final boolean[] hasDefault;

    StructWriter(List<Field> written, Function<Field, ValueWriter> writerOf) {
        fields = written.toArray(Field[]::new);
        names = written.stream().map(field -> new SerializedString(field.name())).toArray(SerializedString[]::new);
        writers = written.stream().map(writerOf).toArray(ValueWriter[]::new);
        hasDefault = new boolean[fields.length];
        for (int index = 0; index < fields.length; index++) {
            hasDefault[index] = fields[index].schema().defaultValue() != null && !isSnapshotStage(fields[index].schema());
        }
    }

    @Override
    public void write(JsonGenerator json, Object value) throws IOException {
        if (value instanceof SpecialValues.Unavailable) {
            json.writeString(SpecialValues.UNAVAILABLE_MARKER);
            return;
        }
        json.writeStartObject();
        for (int index = 0; index < fields.length; index++) {
            json.writeFieldName(names[index]);
            writers[index].writeOrNull(json, member((Struct) value, index));
        }
        json.writeEndObject();
    }

    /** Each field is an array. A field among the blocks is null in all, or is written in this way too. */
    void writeColumns(JsonGenerator json, Struct[] structs, List<String> blocks) throws IOException {
        json.writeStartObject();
        for (int index = 0; index < fields.length; index++) {
            json.writeFieldName(names[index]);
            Field field = fields[index];
            if (!blocks.contains(field.name())) {
                json.writeStartArray();
                for (Struct struct : structs) {
                    writers[index].writeOrNull(json, member(struct, index));
                }
                json.writeEndArray();
            } else if (structs[0].get(field) == null) {
                json.writeNull();
            } else {
                Struct[] inner = Arrays.stream(structs).map(struct -> struct.get(field)).toArray(Struct[]::new);
                ((StructWriter) writers[index]).writeColumns(json, inner, List.of());
            }
        }
        json.writeEndObject();
    }

    /** get(Field) is the quick way, but gives the default in place of a null. */
    private Object member(Struct struct, int index) {
        return hasDefault[index] ? struct.getWithoutDefault(fields[index].name()) : struct.get(fields[index]);
    }

    /** Debezium leaves source.snapshot unset in a stream, and counts on its default of "false". */
    private static boolean isSnapshotStage(Schema schema) {
        return schema.parameters() != null && schema.parameters().getOrDefault("allowed", "").contains("last_in_data_collection");
    }
}
