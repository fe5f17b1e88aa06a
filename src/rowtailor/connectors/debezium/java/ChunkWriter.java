package rowtailor;

import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.StreamWriteFeature;
import com.fasterxml.jackson.databind.json.JsonMapper;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.util.Arrays;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Properties;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.source.SourceRecord;

/**
 * Writes a batch as one JSON array of [kind, number, content], which batcher.py reads.
 *
 * <p>Records are numbered in commit order, and each other item has the number of the next record.
 * A stream stands for a topic and its schemas, which are written only when they change.
 */
public final class ChunkWriter {
    /** Records of one stream, in columns. See RecordBatch. */
    private static final int RECORDS = 0;
    private static final int SCHEMAS = 1;
    private static final int COMMIT = 2;
    private static final int SNAPSHOT_DONE = 3;
    /** See Note. It stands in for COMMIT where the property rowtailor.notes is "marks". */
    private static final int MARK = 4;
    /** Ends a batch where that property is "offsets". See OffsetTracker. */
    private static final int OFFSETS = 5;
    /** A document's change before the Java steps, for its chunks. See MongoDbRows. */
    private static final int ORIGINAL = 6;
    /** A statement of Vitess, with the VGTID after it. */
    private static final int DDL = 7;
    private static final String NOTIFICATIONS = "__rowtailor.notifications";

    record Stream(int number, Schema key, Schema value, ValueWriter keys, ValueWriter values) {}

    /** A table's own topic, and the one that Java steps sent it to. */
    private record Route(String from, String to) {}

    private record Schemas(Route route, Schema original, Schema key, Schema value) {}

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
    private final RecentChanges recent;
    private final boolean writesMarks;
    private final boolean writesOriginals;
    private final boolean knowsPlaceholders;
    private final OffsetTracker progress;
    private final Map<String, String> tablesByTopic = new HashMap<>();
    private final Map<Schemas, Stream> transformedStreams = new HashMap<>();
    private final Map<Route, Stream> latestByRoute = new HashMap<>();
    /** By topic, the records that are yet to be written. */
    private final Map<String, RecordBatch> batches = new LinkedHashMap<>();
    private long nextNumber;
    private long markedPoint;
    private int firstRow;
    private Struct renumbered;

    /** The chain is null where the spec has no Java step, and so are the recent changes where no chunk needs them. */
    public ChunkWriter(Properties properties, Chain chain, RecentChanges recent) {
        this.chain = chain;
        this.recent = recent;
        String notes = properties.getProperty("rowtailor.notes");
        writesMarks = "marks".equals(notes);
        writesOriginals = properties.containsKey("rowtailor.notes.originals");
        progress = "offsets".equals(notes) ? new OffsetTracker() : null;
        knowsPlaceholders = ExactPostgresConnector.class.getName().equals(properties.getProperty("connector.class"));
        prefix = properties.getProperty("topic.prefix") + ".";
        transactions = prefix + "transaction";
        String metadata = properties.getProperty("rowtailor.metadata");
        wanted = metadata == null ? null : List.of(("before,after,op," + metadata).split(","));
        converter.configure(Map.of(), false);
    }

    public byte[] write(List<SourceRecord> records) throws IOException {
        bytes.reset();
        try (JsonGenerator json = mapper.createGenerator(bytes)) {
            json.writeStartArray();
            for (SourceRecord record : records) {
                writeRecord(json, record);
            }
            for (RecordBatch batch : batches.values()) {
                writeBatch(json, batch);
            }
            batches.clear();
            if (progress != null) {
                writeNote(json, OFFSETS, progress.take());
            }
            json.writeEndArray();
        }
        return bytes.toByteArray();
    }

    private void writeRecord(JsonGenerator json, SourceRecord record) throws IOException {
        String topic = record.topic();
        if (record instanceof Note note) {
            take(json, note.content);
        } else if (topic.equals(transactions)) {
            boolean isEnd = "END".equals(((Struct) record.value()).get("status"));
            if (progress != null) {
                progress.sawTransaction(record, isEnd);
            } else if (isEnd && !writesMarks) {
                writeNote(json, COMMIT, record.sourceOffset());
            }
        } else if (topic.equals(NOTIFICATIONS)) {
            Struct note = (Struct) record.value();
            if ("Initial Snapshot".equals(note.get("aggregate_type")) && "COMPLETED".equals(note.get("type"))) {
                writeNote(json, SNAPSHOT_DONE, null);
            }
        } else if (record.value() instanceof Struct change && change.schema().field("ddl") != null
                && change.getStruct("source").schema().field("vgtid") != null) {
            writeNote(json, DDL, List.of(change.get("ddl"), change.getStruct("source").get("vgtid")));
        } else if (isHeartbeat(record)) {
            if (progress != null) {
                progress.sawResumable(record);
            }
        } else {
            if (progress != null) {
                progress.sawEvent(record);
            }
            addEvent(json, record);
        }
    }

    private void take(JsonGenerator json, Object note) throws IOException {
        if (note instanceof Note.Mark mark) {
            markedPoint = Math.max(markedPoint, mark.point());
            writeNote(json, MARK, mark.content());
        } else if (note instanceof Note.FirstRow first) {
            firstRow = first.number();
        } else {
            ((Runnable) note).run();
        }
    }

    private void addEvent(JsonGenerator json, SourceRecord original) throws IOException {
        if (original.value() instanceof Struct envelope) {
            // The two halves of a key change share their source block.
            if (firstRow > 0 && envelope.getStruct("source") != renumbered) {
                renumbered = envelope.getStruct("source");
                renumbered.put("row", firstRow + renumbered.getInt32("row"));
            }
            if (recent != null && recent.isWatching()) {
                recent.add(tableOf(original), markedPoint, envelope);
            }
        }
        // A Java step may take the op out of the value, so it is read first.
        String op = original.value() instanceof Struct envelope ? envelope.getString("op") : "x";
        String table = chain == null ? null : tableOf(original);
        boolean isTransformed = chain != null && chain.appliesTo(table);
        if (isTransformed && writesOriginals && original.value() instanceof Struct envelope) {
            writeNote(json, ORIGINAL, Arrays.asList(table, op, ((Struct) original.key()).get("id"), envelope.get("after")));
        }
        SourceRecord record = isTransformed ? chain.apply(original, table, op) : original;
        if (record == null) {
            return;
        }
        Stream stream = isTransformed ? transformedStreamOf(json, table, original, record) : streamOf(json, record);
        RecordBatch batch = batches.get(record.topic());
        if (batch == null || batch.stream != stream) {
            writeBatch(json, batch);
            batch = new RecordBatch(stream);
            batches.put(record.topic(), batch);
        }
        // Python looks for placeholders only in updates, deletes and the halves of a key change.
        if (knowsPlaceholders && (op.equals("u") || op.equals("d") || !original.headers().isEmpty())) {
            batch.addLiterals(nextNumber, original);
        }
        batch.add(nextNumber++, op, record);
    }

    private void writeBatch(JsonGenerator json, RecordBatch batch) throws IOException {
        if (batch != null) {
            json.writeStartArray();
            json.writeNumber(RECORDS);
            json.writeNumber(nextNumber);
            batch.write(json);
            json.writeEndArray();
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
        Schemas schemas = new Schemas(route, original.valueSchema(), key, value);
        Stream stream = transformedStreams.get(schemas);
        if (stream == null) {
            stream = new Stream(streams.size() + transformedStreams.size(), key, value, ValueWriter.of(key), ValueWriter.of(value));
            transformedStreams.put(schemas, stream);
            writeSchemas(json, stream, record.topic(), table, true);
        }
        latestByRoute.put(route, stream);
        return stream;
    }

    /** Connectors name its schema differently, but any record without an op that gets here is one. */
    private static boolean isHeartbeat(SourceRecord record) {
        Schema schema = record.valueSchema();
        return schema != null && schema.field("op") == null;
    }

    /** A tombstone has no value schema and a truncate no key schema. Neither is a change of schema. */
    private Stream streamOf(JsonGenerator json, SourceRecord record) throws IOException {
        Stream known = streams.get(record.topic());
        Schema key = record.keySchema();
        Schema value = record.valueSchema();
        if (known != null && (value == null || value == known.value()) && (key == null || key == known.key())) {
            return known;
        }
        int number = known == null ? streams.size() + transformedStreams.size() : known.number();
        boolean isWrittenWhole = wanted == null || value.field("after") == null;
        ValueWriter values = isWrittenWhole ? ValueWriter.of(value) : ValueWriter.ofSome(value, wanted);
        Stream stream = new Stream(number, key, value, ValueWriter.of(key), values);
        streams.put(record.topic(), stream);
        writeSchemas(json, stream, record.topic(), tableOf(record), false);
        return stream;
    }

    private void writeSchemas(JsonGenerator json, Stream stream, String topic, String table, boolean isTransformed)
            throws IOException {
        // The stream's number may have stood for other schemas until now.
        writeBatch(json, batches.remove(topic));
        writeNote(json, SCHEMAS, Map.of(
                "stream", stream.number(),
                "destination", topic,
                "table", table,
                "key_block", stream.key() == null ? "" : converter.asJsonSchema(stream.key()).toString(),
                "value_block", stream.value() == null ? "" : converter.asJsonSchema(stream.value()).toString(),
                "is_transformed", isTransformed));
    }

    private void writeNote(JsonGenerator json, int kind, Object content) throws IOException {
        json.writeStartArray();
        json.writeNumber(kind);
        json.writeNumber(nextNumber);
        json.writeObject(content);
        json.writeEndArray();
    }
}
