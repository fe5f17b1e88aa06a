package rowtailor;

import com.fasterxml.jackson.databind.json.JsonMapper;
import io.debezium.bean.StandardBeanNames;
import io.debezium.config.Configuration;
import io.debezium.connector.SnapshotRecord;
import io.debezium.connector.binlog.BinlogConnectorConfig;
import io.debezium.connector.binlog.BinlogDatabaseSchema;
import io.debezium.connector.binlog.BinlogOffsetContext;
import io.debezium.connector.binlog.BinlogPartition;
import io.debezium.connector.binlog.jdbc.BinlogValueConverters;
import io.debezium.document.DocumentReader;
import io.debezium.jdbc.JdbcConnection;
import io.debezium.relational.Column;
import io.debezium.relational.Table;
import io.debezium.relational.TableId;
import io.debezium.relational.TableSchema;
import io.debezium.relational.history.JsonTableChangeSerializer;
import io.debezium.schema.SchemaChangeEvent;
import io.debezium.spi.topic.TopicNamingStrategy;
import java.io.IOException;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.sql.SQLException;
import java.sql.Types;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.ZoneOffset;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Properties;
import java.util.Queue;
import java.util.UUID;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.function.Function;
import java.util.function.Supplier;
import org.apache.kafka.connect.data.Field;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.source.SourceRecord;

/**
 * Makes snapshot events of the rows that MySqlSession reads, and runs the Java steps on them. Each cell
 * becomes the object that the binary log gives, and then passes through the stream's converters.
 */
public final class MySqlRows {
    /** What a connector's task would make at its start. */
    public record Parts(
            BinlogConnectorConfig config, BinlogValueConverters values, Supplier<BinlogDatabaseSchema<?, ?, ?, ?>> schema,
            TopicNamingStrategy<TableId> topics, BinlogOffsetContext<?> offset, Supplier<JdbcConnection> connections) {}

    public interface Connector {
        Parts parts(Configuration config);
    }

    public record Relation(Table table, TableSchema schema, List<Function<byte[], Object>> parsers) {}

    private final String id = UUID.randomUUID().toString();
    private final Queue<String> history = new ConcurrentLinkedQueue<>();
    private final Chain chain;
    private final ChunkWriter writer;
    private final Parts parts;
    private final BinlogDatabaseSchema<BinlogPartition, BinlogOffsetContext<?>, ?, ?> schemas;

    @SuppressWarnings("unchecked")
    public MySqlRows(Properties properties) throws ReflectiveOperationException {
        chain = Chain.takeFrom(properties);
        writer = new ChunkWriter(properties, chain, null);
        BridgeSchemaHistory.OUTBOXES.put(id, history);
        properties.setProperty(BridgeSchemaHistory.OUTBOX, id);
        ClassLoader loader = Bridge.loaderFor(properties.getProperty("rowtailor.jars"));
        Thread thread = Thread.currentThread();
        ClassLoader earlier = thread.getContextClassLoader();
        thread.setContextClassLoader(loader);
        try {
            var connector = (Connector) loader.loadClass(properties.getProperty("connector.class")).getConstructor().newInstance();
            parts = connector.parts(Configuration.from(properties));
            parts.config().getBeanRegistry().add(StandardBeanNames.VALUE_CONVERTER, parts.values());
            schemas = (BinlogDatabaseSchema<BinlogPartition, BinlogOffsetContext<?>, ?, ?>) parts.schema().get();
            parts.config().getBeanRegistry().add(StandardBeanNames.DATABASE_SCHEMA, schemas);
        } finally {
            thread.setContextClassLoader(earlier);
        }
    }

    public MySqlSession connect() throws SQLException {
        return new MySqlSession(parts.connections().get());
    }

    /** Parses a CREATE statement, and gives the records of the schema history. */
    public String[] define(String database, String sql) {
        history.clear();
        for (SchemaChangeEvent change : schemas.parseSnapshotDdl(new BinlogPartition(id, database), sql, database, parts.offset(), Instant.now())) {
            schemas.applySchemaChange(change);
        }
        return history.toArray(String[]::new);
    }

    /** Takes a table of the schema history. */
    public Relation describe(String json) throws IOException {
        Table table = JsonTableChangeSerializer.fromDocument(DocumentReader.defaultReader().read(json), true).getTable();
        schemas.refresh(table);
        return new Relation(table, schemas.schemaFor(table.id()), table.columns().stream().map(MySqlRows::parserOf).toList());
    }

    /** Any thread may call this. */
    public List<Struct> convert(Relation relation, byte[] page) {
        List<Struct> rows = new ArrayList<>();
        Object[] row = new Object[relation.parsers().size()];
        for (ByteBuffer cells = ByteBuffer.wrap(page); cells.hasRemaining(); ) {
            for (int column = 0; column < row.length; column++) {
                int length = cells.getInt();
                byte[] cell = length < 0 ? null : new byte[length];
                if (cell != null) {
                    cells.get(cell);
                }
                row[column] = cell == null ? null : relation.parsers().get(column).apply(cell);
            }
            rows.add(relation.schema().valueFromColumnData(row));
        }
        return rows;
    }

    /** Gives what ChunkWriter writes. The stages are each row's source.snapshot, as JSON. */
    public byte[] write(Relation relation, List<Struct> rows, String stages, String file, long position) throws IOException {
        TableSchema schema = relation.schema();
        BinlogOffsetContext<?> offset = parts.offset();
        Instant now = Instant.now();
        offset.setBinlogStartPoint(file, position);
        offset.event(schema.id(), now);
        String topic = parts.topics().dataChangeTopic(schema.id());
        Map<String, Struct> sources = new HashMap<>();
        List<SourceRecord> records = new ArrayList<>(rows.size());
        Map<String, ?> place = offset.getOffset();
        for (String stage : new JsonMapper().readValue(stages, String[].class)) {
            Struct source = sources.computeIfAbsent(stage, each -> {
                offset.markSnapshotRecord(SnapshotRecord.valueOf(each.toUpperCase(Locale.ROOT)));
                return offset.getSourceInfo();
            });
            Struct row = rows.get(records.size());
            row = row.schema() == schema.valueSchema() ? row : copy(row, schema.valueSchema());
            Struct key = schema.keySchema() == null ? null : copy(row, schema.keySchema());
            Struct value = schema.getEnvelopeSchema().read(row, source, now);
            records.add(new SourceRecord(place, place, topic, schema.keySchema(), key, value.schema(), value));
        }
        return writer.write(records);
    }

    private static Struct copy(Struct row, Schema schema) {
        Struct copy = new Struct(schema);
        for (Field field : schema.fields()) {
            copy.put(field, row.getWithoutDefault(field.name()));
        }
        return copy;
    }

    public void close() {
        BridgeSchemaHistory.OUTBOXES.remove(id);
        parts.config().getServiceRegistry().close();
        if (chain != null) {
            chain.close();
        }
    }

    private static Function<byte[], Object> parserOf(Column column) {
        String type = MySqlConverters.typeOf(column);
        switch (type) {
            case "ENUM", "SET", "JSON", "UUID", "INET4", "INET6":
                return MySqlRows::text;
            case "YEAR":
                return cell -> digits(cell, 0, cell.length);
            case "DATE":
                return MySqlRows::toDate;
            case "DATETIME":
                return MySqlRows::toDateTime;
            case "TIMESTAMP":
                return cell -> toDate(cell) == null ? null : toDateTime(cell).atZone(ZoneOffset.UTC);
            case "TIME":
                return cell -> BinlogValueConverters.stringToDuration(text(cell));
            case "BIT":
                return MySqlRows::toBits;
            default:
        }
        return switch (column.jdbcType()) {
            case Types.BOOLEAN, Types.TINYINT, Types.SMALLINT, Types.INTEGER -> MySqlRows::toLong;
            case Types.BIGINT -> type.contains("UNSIGNED") ? cell -> new BigDecimal(text(cell)) : MySqlRows::toLong;
            case Types.FLOAT -> cell -> (float) Double.parseDouble(text(cell));
            case Types.REAL, Types.DOUBLE -> cell -> Double.parseDouble(text(cell));
            case Types.DECIMAL, Types.NUMERIC -> cell -> new BigDecimal(text(cell));
            default -> MySqlConverters.isText(column) ? MySqlRows::text : cell -> cell;
        };
    }

    private static String text(byte[] cell) {
        return new String(cell, StandardCharsets.UTF_8);
    }

    private static Object toLong(byte[] cell) {
        return Long.parseLong(new String(cell, StandardCharsets.ISO_8859_1));
    }

    private static int digits(byte[] cell, int from, int to) {
        int number = 0;
        for (int at = from; at < to; at++) {
            number = number * 10 + (at < cell.length ? cell[at] - '0' : 0);
        }
        return number;
    }

    /** As in the log, a date with a zero year, month or day is none. */
    private static LocalDate toDate(byte[] cell) {
        int year = digits(cell, 0, 4), month = digits(cell, 5, 7), day = digits(cell, 8, 10);
        return year == 0 || month == 0 || day == 0 ? null : LocalDate.of(year, month, day);
    }

    private static LocalDateTime toDateTime(byte[] cell) {
        LocalDate date = toDate(cell);
        return date == null ? null : date.atTime(digits(cell, 11, 13), digits(cell, 14, 16), digits(cell, 17, 19), digits(cell, 20, 29));
    }

    private static BitSet toBits(byte[] cell) {
        return BitSet.valueOf(new long[] {new BigInteger(1, cell).longValue()});
    }
}
