package rowtailor;

import com.fasterxml.jackson.core.JsonGenerator;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.apache.kafka.connect.data.Field;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.header.Header;
import org.apache.kafka.connect.source.SourceRecord;

/** Records of one stream, of any transactions and operations. They are written as columns. */
final class RecordBatch {
    private static final List<String> IMAGES = List.of("before", "after");
    /** The structs of an envelope that are split into columns too. */
    private static final List<String> BLOCKS = List.of("before", "after", "source");

    final ChunkWriter.Stream stream;
    private final List<SourceRecord> records = new ArrayList<>();
    private final List<Long> numbers = new ArrayList<>();
    private final StringBuilder ops = new StringBuilder();
    /** The number and the column of each value that a user wrote, and that is spelled like a placeholder. */
    private final List<List<Object>> literals = new ArrayList<>();

    RecordBatch(ChunkWriter.Stream stream) {
        this.stream = stream;
    }

    void add(long number, String op, SourceRecord record) {
        numbers.add(number);
        ops.append(op);
        records.add(record);
    }

    void addLiterals(long number, SourceRecord original) {
        for (String image : IMAGES) {
            if (original.value() instanceof Struct envelope && envelope.get(image) instanceof Struct row) {
                for (Field field : row.schema().fields()) {
                    if (SpecialValues.isLiteralMarker(row.get(field))) {
                        literals.add(List.of(number, field.name()));
                    }
                }
            }
        }
    }

    void write(JsonGenerator json) throws IOException {
        json.writeStartObject();
        json.writeNumberField("stream", stream.number());
        json.writeFieldName("numbers");
        json.writeArray(numbers.stream().mapToLong(Long::longValue).toArray(), 0, numbers.size());
        json.writeStringField("ops", ops.toString());
        json.writeObjectField("literals", literals);
        json.writeFieldName("keys");
        stream.keys().writeColumn(json, records.stream().map(SourceRecord::key).toArray(), List.of());
        json.writeFieldName("values");
        stream.values().writeColumn(json, records.stream().map(SourceRecord::value).toArray(), BLOCKS);
        if (records.stream().anyMatch(record -> !record.headers().isEmpty())) {
            json.writeArrayFieldStart("headers");
            for (SourceRecord record : records) {
                writeHeaders(json, record);
            }
            json.writeEndArray();
        }
        json.writeEndObject();
    }

    private static void writeHeaders(JsonGenerator json, SourceRecord record) throws IOException {
        if (record.headers().isEmpty()) {
            json.writeNull();
            return;
        }
        json.writeStartObject();
        for (Header header : record.headers()) {
            json.writeFieldName(header.key());
            ValueWriter.of(header.schema()).writeOrNull(json, header.value());
        }
        json.writeEndObject();
    }
}
