package rowtailor;

import com.fasterxml.jackson.databind.json.JsonMapper;
import io.debezium.bean.StandardBeanNames;
import io.debezium.config.CommonConnectorConfig;
import io.debezium.config.Configuration;
import io.debezium.connector.SnapshotRecord;
import io.debezium.connector.postgresql.PostgresConnectorConfig;
import io.debezium.connector.postgresql.PostgresOffsetContext;
import io.debezium.connector.postgresql.PostgresSchema;
import io.debezium.connector.postgresql.PostgresType;
import io.debezium.connector.postgresql.PostgresValueConverter;
import io.debezium.connector.postgresql.TypeRegistry;
import io.debezium.connector.postgresql.connection.Lsn;
import io.debezium.connector.postgresql.connection.MessageDecoderContext;
import io.debezium.connector.postgresql.connection.PostgresConnection;
import io.debezium.connector.postgresql.connection.pgoutput.PgOutputMessageDecoder;
import io.debezium.connector.postgresql.connection.pgoutput.PgOutputReplicationMessage;
import io.debezium.processors.PostProcessorRegistry;
import io.debezium.relational.Column;
import io.debezium.relational.CustomConverterRegistry;
import io.debezium.relational.Table;
import io.debezium.relational.TableId;
import io.debezium.relational.TableSchema;
import io.debezium.spi.topic.TopicNamingStrategy;
import io.debezium.time.Conversions;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.Charset;
import java.sql.SQLException;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.source.SourceRecord;
import org.postgresql.core.BaseConnection;

/**
 * Makes snapshot events of rows in PostgreSQL's text, and runs the Java steps on them. It uses the
 * converters that Debezium's stream uses, with the same properties, and needs no running engine.
 */
public final class PostgresRowConverter {
    public record Relation(Table table, TableSchema schema) {}

    /** As embedded/chunks.py writes it. A stage is a row's source.snapshot. */
    public record Rows(long lsn, long xid, long micros, List<String> stages, String[][] columns) {}

    private static final String LOCK_NOT_AVAILABLE = "55P03";

    private final JsonMapper mapper = new JsonMapper();
    private final Chain chain;
    private final ChunkWriter writer;
    private final PostgresConnectorConfig config;
    private final TopicNamingStrategy<TableId> topics;
    private final TypeRegistry types;
    private final PostgresConnection connection;
    private final PostgresSchema schemas;
    private final PostProcessorRegistry postProcessors;
    private final boolean includesUnknownTypes;

    /** This follows PostgresConnectorTask.start, up to where that turns to the slot. */
    @SuppressWarnings("unchecked")
    public PostgresRowConverter(Properties properties) throws SQLException {
        chain = Chain.takeFrom(properties);
        writer = new ChunkWriter(properties, chain, null);
        // Jackson refuses a text of over 20 million characters by default.
        mapper.getFactory().setStreamReadConstraints(
                mapper.getFactory().streamReadConstraints().rebuild().maxStringLength(Integer.MAX_VALUE).build());
        Configuration settings = Configuration.from(properties);
        var task = new ExactPostgresConnector.Task();
        var context = task.preStart(settings);
        config = context.getConfig();
        topics = config.getTopicNamingStrategy(CommonConnectorConfig.TOPIC_NAMING_STRATEGY);
        includesUnknownTypes = settings.getBoolean(PostgresConnectorConfig.INCLUDE_UNKNOWN_DATATYPES);
        Charset charset;
        try (var first = new PostgresConnection(config.getJdbcConfig(), PostgresConnection.CONNECTION_GENERAL)) {
            charset = first.getDatabaseCharset();
        }
        types = PostgresConnection.createTypeRegistry(config.getJdbcConfig());
        PostgresValueConverter values = PostgresValueConverter.of(config, charset, types);
        connection = new PostgresConnection(config.getJdbcConfig(), types, registry -> values, PostgresConnection.CONNECTION_GENERAL);
        var services = config.getServiceRegistry();
        task.registerServiceProviders(services);
        var converters = services.tryGetService(CustomConverterRegistry.class);
        schemas = new PostgresSchema(context, connection.getDefaultValueConverter(), topics, values, converters) {};
        Map.of(
                StandardBeanNames.CONFIGURATION, settings,
                StandardBeanNames.CONNECTOR_CONFIG, config,
                StandardBeanNames.DATABASE_SCHEMA, schemas,
                StandardBeanNames.JDBC_CONNECTION, connection,
                StandardBeanNames.VALUE_CONVERTER, values,
                StandardBeanNames.CDC_SOURCE_TASK_CONTEXT, context)
            .forEach(config.getBeanRegistry()::add);
        postProcessors = services.tryGetService(PostProcessorRegistry.class);
        connection.execute("SET lock_timeout = '100ms'");
        connection.setAutoCommit(true);
    }

    /**
     * Takes pgoutput's Relation message. Debezium adds the key and the defaults from the catalog.
     * Gives null if the table is locked.
     */
    public Relation describe(byte[] message) throws SQLException, InterruptedException {
        ByteBuffer buffer = ByteBuffer.wrap(message);
        try {
            new PgOutputMessageDecoder(new MessageDecoderContext(config, schemas), connection).processMessage(buffer, null, types);
        } catch (SQLException error) {
            if (LOCK_NOT_AVAILABLE.equals(error.getSQLState())) {
                return null;
            }
            throw error;
        }
        Table table = schemas.tableFor(buffer.getInt(1));
        return new Relation(table, schemas.schemaFor(table.id()));
    }

    /** Takes Rows as JSON, and gives what ChunkWriter writes. */
    public byte[] convert(Relation relation, byte[] json) throws IOException, SQLException {
        Rows rows = mapper.readValue(json, Rows.class);
        TableSchema schema = relation.schema();
        Object[][] parsed = parse(relation.table(), rows);
        PostgresOffsetContext offset = new PostgresOffsetContext.Loader(config).load(Map.of());
        Instant readAt = Conversions.toInstantFromMicros(rows.micros());
        offset.updateWalPosition(Lsn.valueOf(rows.lsn()), null, readAt, rows.xid(), null, schema.id(), null);
        Map<String, ?> partition = Map.of("server", config.getLogicalName());
        Map<String, ?> position = offset.getOffset();
        String topic = topics.dataChangeTopic(schema.id());
        List<SourceRecord> records = new ArrayList<>();
        for (int row = 0; row < parsed.length; row++) {
            offset.markSnapshotRecord(SnapshotRecord.valueOf(rows.stages().get(row).toUpperCase(Locale.ROOT)));
            Struct key = schema.keyFromColumnData(parsed[row]);
            Struct value = schema.getEnvelopeSchema().read(schema.valueFromColumnData(parsed[row]), offset.getSourceInfo(), Instant.now());
            postProcessors.getProcessors().forEach(each -> each.apply(key, value));
            records.add(new SourceRecord(partition, position, topic, schema.keySchema(), key, value.schema(), value));
        }
        return writer.write(records);
    }

    private Object[][] parse(Table table, Rows rows) throws SQLException {
        BaseConnection driver = connection.connection().unwrap(BaseConnection.class);
        Object[][] parsed = new Object[rows.stages().size()][table.columns().size()];
        for (int place = 0; place < table.columns().size(); place++) {
            Column column = table.columns().get(place);
            PostgresType type = types.get(table.id().schema(), column.typeName());
            for (int row = 0; row < parsed.length; row++) {
                String text = rows.columns()[place][row];
                parsed[row][place] = text == null ? null : PgOutputReplicationMessage.getValue(
                        column.name(), type, column.typeExpression(), text, () -> driver, includesUnknownTypes, types);
            }
        }
        return parsed;
    }

    public void close() {
        config.getServiceRegistry().close();
        connection.close();
        if (chain != null) {
            chain.close();
        }
    }
}
