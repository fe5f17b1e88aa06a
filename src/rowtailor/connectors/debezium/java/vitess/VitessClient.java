package rowtailor;

import binlogdata.Binlogdata;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.google.protobuf.ByteString;
import io.debezium.config.CommonConnectorConfig;
import io.debezium.config.Configuration;
import io.debezium.connector.vitess.Vgtid;
import io.debezium.connector.vitess.VitessConnectorConfig;
import io.debezium.connector.vitess.VitessDatabaseSchema;
import io.debezium.connector.vitess.VitessOffsetContext;
import io.debezium.connector.vitess.VitessTaskContext;
import io.debezium.connector.vitess.VitessType;
import io.debezium.connector.vitess.connection.ReplicationMessageColumn;
import io.debezium.connector.vitess.connection.VStreamOutputMessageDecoder;
import io.debezium.relational.CustomConverterRegistry;
import io.debezium.relational.TableId;
import io.debezium.relational.TableSchema;
import io.debezium.spi.topic.TopicNamingStrategy;
import io.grpc.Context;
import io.grpc.ManagedChannel;
import io.grpc.ManagedChannelBuilder;
import io.grpc.Metadata;
import io.grpc.Status;
import io.grpc.stub.MetadataUtils;
import io.vitess.client.Proto;
import io.vitess.client.grpc.StaticAuthCredentials;
import io.vitess.proto.Query;
import io.vitess.proto.Topodata;
import io.vitess.proto.Vtgate;
import io.vitess.proto.grpc.VitessGrpc;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.source.SourceRecord;

/** Queries vtgate over gRPC, and converts rows with the classes that Debezium's stream uses. */
public final class VitessClient {
    private static final int DEADLINE_S = 60;
    private static final int MOST_BYTES = 8 << 20;

    private final JsonMapper mapper = new JsonMapper();
    private final VitessConnectorConfig config;
    private final TopicNamingStrategy<TableId> topics;
    private final VitessDatabaseSchema schemas;
    private final ChunkWriter writer;
    private final ManagedChannel channel;
    private final VitessGrpc.VitessBlockingStub stub;

    /** The rows of a query. It is cut short once they fill MOST_BYTES. */
    public record Result(List<Query.Field> fields, List<byte[][]> rows, boolean isCutShort) {}

    /** The rows are those before and after each change. */
    public record Changes(String vgtid, Result rows, List<List<Query.Field>> definitions, List<String> statements) {}

    /** A table as one shard has it. */
    public record Relation(TableId id, TableSchema schema, List<VitessType> types) {}

    @SuppressWarnings("unchecked")
    public VitessClient(Properties properties) {
        Configuration raw = Configuration.from(properties);
        config = new VitessConnectorConfig(raw);
        topics = config.getTopicNamingStrategy(CommonConnectorConfig.TOPIC_NAMING_STRATEGY);
        CustomConverterRegistry converters = new CustomConverterRegistry(List.of());
        schemas = new VitessDatabaseSchema(config, config.schemaNameAdjuster(), topics, converters, new VitessTaskContext(raw, config));
        writer = new ChunkWriter(properties, null, null);
        channel = ManagedChannelBuilder.forAddress(config.getVtgateHost(), config.getVtgatePort())
                .usePlaintext()
                .maxInboundMessageSize(config.getGrpcMaxInboundMessageSize())
                .build();
        Metadata headers = new Metadata();
        config.getGrpcHeaders().forEach((name, text) -> headers.put(Metadata.Key.of(name, Metadata.ASCII_STRING_MARSHALLER), text));
        VitessGrpc.VitessBlockingStub plain =
                VitessGrpc.newBlockingStub(channel).withInterceptors(MetadataUtils.newAttachHeadersInterceptor(headers));
        String user = config.getVtgateUsername();
        String password = config.getVtgatePassword();
        stub = user == null || password == null ? plain : plain.withCallCredentials(new StaticAuthCredentials(user, password));
    }

    /** Asks a shard's primary, or with an empty shard vtgate itself. Any thread may call this. */
    public Result query(String shard, String sql, boolean mayCut) throws Exception {
        Vtgate.StreamExecuteRequest request = Vtgate.StreamExecuteRequest.newBuilder()
                .setQuery(Proto.bindQuery(sql, Map.of()))
                .setSession(Vtgate.Session.newBuilder()
                        .setTargetString(shard.isEmpty() ? "" : config.getKeyspace() + ":" + shard + "@primary")
                        .setAutocommit(true)
                        .setOptions(Query.ExecuteOptions.newBuilder().setIncludedFields(Query.ExecuteOptions.IncludedFields.ALL)))
                .build();
        try (Context.CancellableContext call = Context.current().withCancellation()) {
            return call.call(() -> {
                List<Query.Field> fields = new ArrayList<>();
                List<byte[][]> rows = new ArrayList<>();
                long size = 0;
                Iterator<Vtgate.StreamExecuteResponse> responses = withDeadline().streamExecute(request);
                while (responses.hasNext()) {
                    if (mayCut && size > MOST_BYTES) {
                        return new Result(fields, rows, true);
                    }
                    Query.QueryResult part = responses.next().getResult();
                    fields = fields.isEmpty() ? part.getFieldsList() : fields;
                    for (Query.Row row : part.getRowsList()) {
                        rows.add(toCells(row));
                        size += row.getValues().size();
                    }
                }
                return new Result(fields, rows, false);
            });
        }
    }

    private VitessGrpc.VitessBlockingStub withDeadline() {
        return stub.withDeadlineAfter(DEADLINE_S, TimeUnit.SECONDS);
    }

    private static byte[][] toCells(Query.Row row) {
        byte[][] cells = new byte[row.getLengthsCount()][];
        ByteString values = row.getValues();
        for (int index = 0, start = 0; index < cells.length; index++) {
            int length = (int) row.getLengths(index);
            cells[index] = length < 0 ? null : values.substring(start, start += length).toByteArray();
        }
        return cells;
    }

    /** JSON with each row's cells from a column on, as text. */
    public byte[] toTexts(Result result, int first) throws IOException {
        List<List<String>> rows = new ArrayList<>();
        for (byte[][] cells : result.rows()) {
            List<String> row = new ArrayList<>();
            for (int index = first; index < cells.length; index++) {
                row.add(cells[index] == null ? null : new String(cells[index], StandardCharsets.UTF_8));
            }
            rows.add(row);
        }
        return mapper.writeValueAsBytes(rows);
    }

    /** A query's fields lack the columns' SQL types, which those of a VStream have. */
    public synchronized Relation describe(String shard, String table, Result result, String[] columnTypes) throws InterruptedException {
        String name = config.getExcludeKeyspaceFromTableName() ? table : config.getKeyspace() + "." + table;
        Binlogdata.FieldEvent.Builder event = Binlogdata.FieldEvent.newBuilder().setTableName(name).setShard(shard);
        List<VitessType> types = new ArrayList<>();
        for (int index = 0; index < columnTypes.length; index++) {
            Query.Field field = result.fields().get(index).toBuilder().setColumnType(columnTypes[index]).build();
            event.addFields(field);
            types.add(VitessType.resolve(field, true));
        }
        Binlogdata.VEvent fields = Binlogdata.VEvent.newBuilder().setType(Binlogdata.VEventType.FIELD).setFieldEvent(event).build();
        new VStreamOutputMessageDecoder(schemas).processMessage(fields, null, null, true);
        TableId id = VitessDatabaseSchema.buildTableId(shard, config.getKeyspace(), table);
        return new Relation(id, schemas.schemaFor(id), types);
    }

    /** Gives what ChunkWriter writes. Without a result it is a truncate, which shows the table's schemas. */
    public synchronized byte[] write(Relation relation, Result result, String vgtid) throws IOException {
        TableSchema schema = relation.schema();
        Instant now = Instant.now();
        VitessOffsetContext offset = new VitessOffsetContext.Loader(config).load(Map.of("vgtid", vgtid));
        offset.event(relation.id(), now);
        offset.setShard(relation.id().catalog());
        Struct source = offset.getSourceInfo();
        String topic = topics.dataChangeTopic(relation.id());
        List<SourceRecord> records = new ArrayList<>();
        if (result == null) {
            Struct value = schema.getEnvelopeSchema().truncate(source, now);
            records.add(new SourceRecord(Map.of(), Map.of(), topic, schema.keySchema(), null, value.schema(), value));
        }
        for (byte[][] cells : result == null ? List.<byte[][]>of() : result.rows()) {
            Object[] row = new Object[relation.types().size()];
            for (int index = 0; index < row.length; index++) {
                row[index] = new ReplicationMessageColumn("", relation.types().get(index), true, cells[index])
                        .getValue(config.includeUnknownDatatypes(), config.getTemporalPrecisionMode());
            }
            Struct value = schema.getEnvelopeSchema().read(schema.valueFromColumnData(row), source, now);
            records.add(new SourceRecord(Map.of(), Map.of(), topic, schema.keySchema(), schema.keyFromColumnData(row), value.schema(), value));
        }
        return writer.write(records);
    }

    /**
     * The last VGTID before the next event that Debezium would tell of. Its own offset stays behind
     * any other statement, such as a GRANT, until one more transaction comes.
     */
    public String skipOtherStatements(String vgtid, String[] tables) throws Exception {
        try (VStream stream = vStream(vgtid, tables)) {
            String passed = vgtid;
            String latest = vgtid;
            while (stream.responses.hasNext()) {
                for (Binlogdata.VEvent event : stream.responses.next().getEventsList()) {
                    switch (event.getType()) {
                        case VGTID -> latest = Vgtid.of(event.getVgtid()).toString();
                        case OTHER -> passed = latest;
                        default -> {
                            return passed;
                        }
                    }
                }
            }
            return passed;
        }
    }

    public VStream vStream(String vgtid, String[] tables) throws Exception {
        Binlogdata.Filter.Builder filter = Binlogdata.Filter.newBuilder();
        for (String table : tables) {
            filter.addRules(Binlogdata.Rule.newBuilder().setMatch(table));
        }
        Vtgate.VStreamRequest request = Vtgate.VStreamRequest.newBuilder()
                .setVgtid(Vgtid.of(vgtid).getRawVgtid())
                .setTabletType(Topodata.TabletType.valueOf(config.getTabletType().replace("MASTER", "PRIMARY")))
                .setFlags(Vtgate.VStreamFlags.newBuilder().setHeartbeatInterval(1))
                .setFilter(filter)
                .build();
        Context.CancellableContext call = Context.current().withCancellation();
        return new VStream(call, call.call(() -> withDeadline().vStream(request)), vgtid);
    }

    /** A stream beside Debezium's. It fails after DEADLINE_S. */
    public static final class VStream implements AutoCloseable {
        private final Context.CancellableContext call;
        private final Iterator<Vtgate.VStreamResponse> responses;
        private String vgtid;

        private VStream(Context.CancellableContext call, Iterator<Vtgate.VStreamResponse> responses, String vgtid) {
            this.call = call;
            this.responses = responses;
            this.vgtid = vgtid;
        }

        /** The next response, for a stream of one table. */
        public Changes nextChanges() {
            if (!responses.hasNext()) {
                throw Status.UNAVAILABLE.asRuntimeException();
            }
            List<List<Query.Field>> definitions = new ArrayList<>();
            List<byte[][]> rows = new ArrayList<>();
            List<String> statements = new ArrayList<>();
            for (Binlogdata.VEvent event : responses.next().getEventsList()) {
                switch (event.getType()) {
                    case VGTID -> vgtid = Vgtid.of(event.getVgtid()).toString();
                    case DDL -> statements.add(event.getStatement());
                    case FIELD -> definitions.add(event.getFieldEvent().getFieldsList());
                    case ROW -> {
                        for (Binlogdata.RowChange change : event.getRowEvent().getRowChangesList()) {
                            if (change.hasBefore()) {
                                rows.add(toCells(change.getBefore()));
                            }
                            if (change.hasAfter()) {
                                rows.add(toCells(change.getAfter()));
                            }
                        }
                    }
                    default -> {}
                }
            }
            return new Changes(vgtid, new Result(List.of(), rows, false), definitions, statements);
        }

        @Override
        public void close() {
            call.close();
        }
    }

    public void close() {
        channel.shutdownNow();
        config.getServiceRegistry().close();
    }
}
