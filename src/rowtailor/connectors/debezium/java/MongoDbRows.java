package rowtailor;

import com.fasterxml.jackson.databind.json.JsonMapper;
import io.debezium.config.Configuration;
import io.debezium.connector.mongodb.CollectionId;
import io.debezium.connector.mongodb.MongoDbCollectionSchema;
import io.debezium.connector.mongodb.MongoDbConnectorConfig;
import io.debezium.connector.mongodb.MongoDbOffsetContext;
import io.debezium.connector.mongodb.MongoDbSchema;
import io.debezium.connector.mongodb.MongoDbTaskContext;
import io.debezium.data.Envelope;
import io.debezium.spi.topic.TopicNamingStrategy;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.source.SourceRecord;
import org.bson.BsonDocument;
import org.bson.RawBsonDocument;
import org.bson.codecs.BsonDocumentCodec;

/** Makes snapshot events of documents that Python has read, with Debezium's own spelling and the Java steps. */
public final class MongoDbRows {
    private final JsonMapper mapper = new JsonMapper();
    private final BsonDocumentCodec codec = new BsonDocumentCodec();
    private final MongoDbConnectorConfig config;
    private final TopicNamingStrategy<CollectionId> topics;
    private final MongoDbSchema schemas;
    private final Chain chain;
    private final ChunkWriter writer;

    @SuppressWarnings("unchecked")
    public MongoDbRows(Properties properties) {
        chain = Chain.takeFrom(properties);
        writer = new ChunkWriter(properties, chain, null);
        MongoDbTaskContext task = new MongoDbTaskContext(Configuration.from(properties));
        config = task.getConfig();
        topics = config.getTopicNamingStrategy(MongoDbConnectorConfig.TOPIC_NAMING_STRATEGY);
        schemas = new MongoDbSchema(config, task, topics, config.getSourceInfoStructMaker().schema(), config.schemaNameAdjuster());
    }

    /**
     * Takes BSON documents, one after another. Gives JSON with three texts for each: its id as BSON
     * in base64, and its id and itself as a change would have them. Any thread may call this.
     */
    public byte[] toTexts(String collection, byte[] bson) throws IOException {
        MongoDbCollectionSchema schema = (MongoDbCollectionSchema) schemas.schemaFor(CollectionId.parse(collection));
        ByteBuffer lengths = ByteBuffer.wrap(bson).order(ByteOrder.LITTLE_ENDIAN);
        List<List<String>> rows = new ArrayList<>();
        for (int start = 0; start < bson.length; start += lengths.getInt(start)) {
            BsonDocument document = new RawBsonDocument(bson, start, lengths.getInt(start)).decode(codec);
            ByteBuffer id = new RawBsonDocument(new BsonDocument("_id", document.get("_id")), codec).getByteBuffer().asNIO();
            byte[] idBytes = new byte[id.remaining()];
            id.get(idBytes);
            rows.add(List.of(
                    Base64.getEncoder().encodeToString(idBytes),
                    schema.keyFromDocument(document).getString("id"),
                    schema.valueFromDocumentSnapshot(document, Envelope.Operation.READ).getString("after")));
        }
        return mapper.writeValueAsBytes(rows);
    }

    /** Takes JSON with each document's id, text and source.snapshot. Gives what ChunkWriter writes. */
    public byte[] write(String collection, byte[] rows, long second, int count) throws IOException {
        CollectionId id = CollectionId.parse(collection);
        MongoDbCollectionSchema schema = (MongoDbCollectionSchema) schemas.schemaFor(id);
        Map<String, ?> place = Map.of("sec", second, "ord", count);
        MongoDbOffsetContext offset = new MongoDbOffsetContext.Loader(config).load(place);
        long now = System.currentTimeMillis();
        offset.sourceInfo().readEvent(id, now);
        String topic = topics.dataChangeTopic(id);
        Map<String, Struct> sources = new HashMap<>();
        List<SourceRecord> records = new ArrayList<>();
        for (String[] row : mapper.readValue(rows, String[][].class)) {
            Struct key = new Struct(schema.keySchema()).put("id", row[0]);
            Struct value = new Struct(schema.valueSchema())
                    .put("after", row[1])
                    .put("source", sources.computeIfAbsent(row[2], stage -> offset.getSourceInfo().put("snapshot", stage)))
                    .put("op", Envelope.Operation.READ.code())
                    .put("ts_ms", now);
            records.add(new SourceRecord(place, place, topic, key.schema(), key, value.schema(), value));
        }
        return writer.write(records);
    }

    public void close() {
        config.getServiceRegistry().close();
        if (chain != null) {
            chain.close();
        }
    }
}
