package rowtailor;

import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.StreamWriteFeature;
import com.fasterxml.jackson.databind.json.JsonMapper;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Properties;
import java.util.Queue;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.header.Header;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.source.SourceRecord;

/**
 * Writes a batch as one JSON array of [stream, key, value, headers].
 *
 * <p>Streams are numbered from 0, one for each topic. A negative number marks one of the notes
 * below. A topic's schemas are written when they change, not with each record.
 */
final class ChunkWriter {
    private static final int SCHEMAS = -1;
    private static final int COMMIT = -2;
    private static final int SNAPSHOT_DONE = -3;
    /** Its value is [stream, op, value], since a Java step may have taken the op out. */
    private static final int TRANSFORMED = -4;
    /** These two carry their offset, and are written where the property rowtailor.notes is "marks". */
    private static final int BEGIN = -5;
    private static final int HEARTBEAT = -6;
    /** Ends a batch where that property is "offsets". See OffsetTracker. */
    private static final int OFFSETS = -7;
    /** A record of the schema history. It may be ahead of the events around it. */
    private static final int HISTORY = -8;
    /** Its value is [stream, envelope], and a list in that or in its key has an item for each row. */
    private static final int BUNDLE = -9;
    private static final int FEWEST_IN_BUNDLE = 10;
    private static final List<String> BLOCKS = List.of("before", "after", "source", "transaction");
    private static final String NOTIFICATIONS = "__rowtailor.notifications";

    private record Stream(int number, Schema key, Schema value, ValueWriter keys, ValueWriter values) {}

    /** A table's own topic, and the one that Java steps sent it to. */
    private record Route(String from, String to) {}

    private record Form(Route route, Schema original, Schema key, Schema value) {}

    private final JsonMapper mapper =
            JsonMapper.builder().enable(StreamWriteFeature.USE_FAST_DOUBLE_WRITER).build();
    private final JsonConverter converter = new JsonConverter();
    private final ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    private final Map<String, Stream> streams = new HashMap<>();
    private final String prefix;
    private final String transactions;
    /** Most of an envelope is metadata, and a row needs little of it. Null stands for all. */
    private final List<String> wanted;
    private final Chain chain;
    private final Queue<String> history;
    private final boolean writesMarks;
    private final boolean writesBundles;
    private final OffsetTracker progress;
    private final Map<String, String> tablesByTopic = new HashMap<>();
    private final Map<Form, Stream> forms = new HashMap<>();
    private final Map<Route, Stream> latestByRoute = new HashMap<>();

    /** The chain is null where the spec has no Java step. */
    ChunkWriter(Properties properties, Chain chain, Queue<String> history) {
        this.chain = chain;
        this.history = history;
        String notes = properties.getProperty("rowtailor.notes");
        writesMarks = "marks".equals(notes);
        progress = "offsets".equals(notes) ? new OffsetTracker() : null;
        writesBundles = properties.containsKey("rowtailor.bundles") && chain == null && progress == null;
        prefix = properties.getProperty("topic.prefix") + ".";
        transactions = prefix + "transaction";
        String metadata = properties.getProperty("rowtailor.metadata");
        wanted = metadata == null ? null : List.of(("before,after,op," + metadata).split(","));
        converter.configure(Map.of(), false);
    }

    byte[] write(List<SourceRecord> records) throws IOException {
        bytes.reset();
        try (JsonGenerator json = mapper.createGenerator(bytes)) {
            json.writeStartArray();
            for (String change; (change = history.poll()) != null; ) {
                writeNote(json, HISTORY, change);
            }
            for (int start = 0, end; start < records.size(); start = end) {
                end = writesBundles ? endOfLikeRows(records, start) : records.size();
                if (writesBundles && end - start >= FEWEST_IN_BUNDLE) {
                    writeBundle(json, records.subList(start, end));
                } else {
                    for (SourceRecord record : records.subList(start, end)) {
                        writeRecord(json, record);
                    }
                }
            }
            if (progress != null) {
                writeNote(json, OFFSETS, progress.take());
            }
            json.writeEndArray();
        }
        return bytes.toByteArray();
    }

    private static int endOfLikeRows(List<SourceRecord> records, int start) {
        int end = start + 1;
        if (isNewRow(records.get(start))) {
            while (end < records.size() && isLike(records.get(start), records.get(end)) && isNewRow(records.get(end))) {
                end++;
            }
        }
        return end;
    }

    private static boolean isNewRow(SourceRecord record) {
        return record.value() instanceof Struct envelope
                && envelope.schema().field("after") != null
                && envelope.get("after") instanceof Struct
                && envelope.get("before") == null
                && record.headers().isEmpty();
    }

    private static boolean isLike(SourceRecord first, SourceRecord other) {
        return first.valueSchema() == other.valueSchema()
                && first.keySchema() == other.keySchema()
                && first.topic().equals(other.topic())
                && (first.key() == null) == (other.key() == null)
                && first.value() instanceof Struct one
                && other.value() instanceof Struct two
                && one.get("op").equals(two.get("op"))
                && (one.get("transaction") == null) == (two.get("transaction") == null);
    }

    private void writeBundle(JsonGenerator json, List<SourceRecord> rows) throws IOException {
        Stream stream = streamOf(json, rows.get(0));
        json.writeStartArray();
        json.writeNumber(BUNDLE);
        if (rows.get(0).key() == null) {
            json.writeNull();
        } else {
            Struct[] keys = rows.stream().map(SourceRecord::key).toArray(Struct[]::new);
            ((StructWriter) stream.keys()).writeColumns(json, keys, List.of());
        }
        json.writeStartArray();
        json.writeNumber(stream.number());
        Struct[] envelopes = rows.stream().map(SourceRecord::value).toArray(Struct[]::new);
        ((StructWriter) stream.values()).writeColumns(json, envelopes, BLOCKS);
        json.writeEndArray();
        json.writeNull();
        json.writeEndArray();
    }

    private void writeRecord(JsonGenerator json, SourceRecord record) throws IOException {
        String topic = record.topic();
        if (topic.equals(transactions)) {
            boolean isEnd = "END".equals(((Struct) record.value()).get("status"));
            if (progress != null) {
                progress.sawTransaction(record, isEnd);
            } else if (isEnd != writesMarks) {
                writeNote(json, isEnd ? COMMIT : BEGIN, record.sourceOffset());
            }
        } else if (topic.equals(NOTIFICATIONS)) {
            Struct note = (Struct) record.value();
            if ("Initial Snapshot".equals(note.get("aggregate_type")) && "COMPLETED".equals(note.get("type"))) {
                writeNote(json, SNAPSHOT_DONE, null);
            }
        } else if (isHeartbeat(record)) {
            if (progress != null) {
                progress.sawResumable(record);
            } else if (writesMarks) {
                writeNote(json, HEARTBEAT, record.sourceOffset());
            }
        } else {
            if (progress != null) {
                progress.sawEvent(record);
            }
            if (chain != null && chain.appliesTo(tableOf(record))) {
                writeTransformed(json, record);
            } else {
                writeEvent(json, record, streamOf(json, record));
            }
        }
    }

    /** A tombstone does not name its table, but it follows a delete that does. */
    private String tableOf(SourceRecord record) {
        if (record.value() instanceof Struct envelope) {
            Struct source = envelope.getStruct("source");
            Object table = firstOf(source, "table", "collection");
            Object schema = firstOf(source, "schema", "keyspace", "database_id", "db");
            // CockroachDB's source block names no table.
            tablesByTopic.put(record.topic(), table == null ? record.topic().substring(prefix.length()) : schema + "." + table);
        }
        return tablesByTopic.get(record.topic());
    }

    private static Object firstOf(Struct struct, String... names) {
        for (String name : names) {
            if (struct.schema().field(name) != null) {
                return struct.get(name);
            }
        }
        return null;
    }

    private void writeTransformed(JsonGenerator json, SourceRecord original) throws IOException {
        String table = tablesByTopic.get(original.topic());
        String op = original.value() instanceof Struct envelope ? envelope.getString("op") : "x";
        SourceRecord record = chain.apply(original, table, op);
        if (record == null) {
            return;
        }
        Stream stream = transformedStreamOf(json, table, original, record);
        json.writeStartArray();
        json.writeNumber(TRANSFORMED);
        stream.keys().writeOrNull(json, record.key());
        json.writeStartArray();
        json.writeNumber(stream.number());
        json.writeString(op);
        stream.values().writeOrNull(json, record.value());
        json.writeEndArray();
        writeHeaders(json, record);
        json.writeEndArray();
    }

    /** Transforms may give each operation a schema of its own, so a route has many streams at once. */
    private Stream transformedStreamOf(JsonGenerator json, String table, SourceRecord original, SourceRecord record)
            throws IOException {
        Route route = new Route(original.topic(), record.topic());
        Stream latest = latestByRoute.get(route);
        Schema key = record.keySchema();
        Schema value = record.valueSchema();
        if (latest != null && record.value() == null && Objects.equals(key, latest.key())) {
            return latest;
        }
        if (latest != null && record.key() == null && Objects.equals(value, latest.value())) {
            key = latest.key();
        }
        Form form = new Form(route, original.valueSchema(), key, value);
        Stream stream = forms.get(form);
        if (stream == null) {
            stream = new Stream(streams.size() + forms.size(), key, value, ValueWriter.of(key), ValueWriter.of(value));
            forms.put(form, stream);
            writeSchemas(json, stream, record.topic(), table, true);
        }
        latestByRoute.put(route, stream);
        return stream;
    }

    /** Connectors name its schema differently, but of what is left here only a change has an op. */
    private static boolean isHeartbeat(SourceRecord record) {
        Schema schema = record.valueSchema();
        return schema != null && schema.field("op") == null;
    }

    private static void writeEvent(JsonGenerator json, SourceRecord record, Stream stream) throws IOException {
        json.writeStartArray();
        json.writeNumber(stream.number());
        stream.keys().writeOrNull(json, record.key());
        stream.values().writeOrNull(json, record.value());
        writeHeaders(json, record);
        json.writeEndArray();
    }

    private static void writeHeaders(JsonGenerator json, SourceRecord record) throws IOException {
        if (record.headers().isEmpty()) {
            json.writeNull();
        } else {
            json.writeStartObject();
            for (Header header : record.headers()) {
                json.writeFieldName(header.key());
                ValueWriter.of(header.schema()).writeOrNull(json, header.value());
            }
            json.writeEndObject();
        }
    }

    /** A tombstone has no value schema and a truncate no key schema. Neither is a change of schema. */
    private Stream streamOf(JsonGenerator json, SourceRecord record) throws IOException {
        Stream known = streams.get(record.topic());
        Schema key = record.keySchema();
        Schema value = record.valueSchema();
        if (known != null && (value == null || value == known.value()) && (key == null || key == known.key())) {
            return known;
        }
        int number = known == null ? streams.size() + forms.size() : known.number();
        boolean isResumable = wanted == null || value.field("after") == null;
        ValueWriter values = isResumable ? ValueWriter.of(value) : ValueWriter.ofSome(value, wanted);
        Stream stream = new Stream(number, key, value, ValueWriter.of(key), values);
        streams.put(record.topic(), stream);
        writeSchemas(json, stream, record.topic(), tableOf(record), false);
        return stream;
    }

    private void writeSchemas(JsonGenerator json, Stream stream, String topic, String table, boolean isTransformed)
            throws IOException {
        writeNote(json, SCHEMAS, Map.of(
                "stream", stream.number(),
                "destination", topic,
                "table", table,
                "key_block", stream.key() == null ? "" : converter.asJsonSchema(stream.key()).toString(),
                "value_block", stream.value() == null ? "" : converter.asJsonSchema(stream.value()).toString(),
                "is_transformed", isTransformed));
    }

    private static void writeNote(JsonGenerator json, int kind, Object content) throws IOException {
        json.writeStartArray();
        json.writeNumber(kind);
        json.writeNull();
        json.writeObject(content);
        json.writeNull();
        json.writeEndArray();
    }
}
