package rowtailor;

import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.io.SerializedString;
import java.io.IOException;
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

    /**
     * Writes {rows, fields}: the indices of the structs, if some are null, and a column for each field.
     * A struct inside is split in the same way only if it is among the blocks.
     */
    @Override
    public void writeColumn(JsonGenerator json, Object[] values, List<String> blocks) throws IOException {
        int[] rows = new int[values.length];
        int count = 0;
        for (int row = 0; row < values.length; row++) {
            if (values[row] instanceof SpecialValues.Unavailable) {
                ValueWriter.super.writeColumn(json, values, blocks);
                return;
            } else if (values[row] != null) {
                rows[count++] = row;
            }
        }
        json.writeStartObject();
        if (count < values.length) {
            json.writeFieldName("rows");
            json.writeArray(rows, 0, count);
        }
        json.writeObjectFieldStart("fields");
        Object[] column = new Object[count];
        for (int index = 0; index < fields.length; index++) {
            for (int at = 0; at < count; at++) {
                column[at] = member((Struct) values[rows[at]], index);
            }
            json.writeFieldName(names[index]);
            boolean staysWhole = writers[index] instanceof StructWriter && !blocks.contains(fields[index].name());
            ValueWriter writer = staysWhole ? writers[index]::write : writers[index];
            writer.writeColumn(json, column, List.of());
        }
        json.writeEndObject();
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
