package rowtailor;

import com.github.shyiko.mysql.binlog.BinaryLogClient;
import com.github.shyiko.mysql.binlog.event.DeleteRowsEventData;
import com.github.shyiko.mysql.binlog.event.Event;
import com.github.shyiko.mysql.binlog.event.EventData;
import com.github.shyiko.mysql.binlog.event.EventHeaderV4;
import com.github.shyiko.mysql.binlog.event.EventType;
import com.github.shyiko.mysql.binlog.event.QueryEventData;
import com.github.shyiko.mysql.binlog.event.UpdateRowsEventData;
import com.github.shyiko.mysql.binlog.event.WriteRowsEventData;
import com.github.shyiko.mysql.binlog.event.XidEventData;
import com.github.shyiko.mysql.binlog.event.deserialization.EventDeserializer;
import com.github.shyiko.mysql.binlog.io.ByteArrayInputStream;
import io.debezium.connector.binlog.BinlogConnectorConfig;
import io.debezium.connector.binlog.BinlogDatabaseSchema;
import io.debezium.connector.binlog.BinlogOffsetContext;
import io.debezium.connector.binlog.BinlogPartition;
import io.debezium.document.Array;
import io.debezium.document.Document;
import io.debezium.pipeline.ChangeEventSourceCoordinator;
import io.debezium.pipeline.EventDispatcher;
import io.debezium.pipeline.spi.Offsets;
import io.debezium.relational.Table;
import io.debezium.relational.TableId;
import io.debezium.relational.Tables;
import io.debezium.schema.SchemaChangeEvent;
import java.io.IOException;
import java.lang.reflect.Field;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Hands Debezium the committed events that are about captured tables, and nothing else. */
final class BinlogForwarder {
    private static final int MOST_QUEUED_KB = 8 << 10, KB_A_NOTE = 512;
    /** Comments, the start of one that the server executes, and MariaDB's SET STATEMENT. */
    private static final Pattern PREAMBLE =
            Pattern.compile("(?is)(?:\\s++|/\\*M?!\\d*+|/\\*.*?\\*/|(?:--\\s|#)[^\\n]*+|SET\\s+STATEMENT\\s.*?\\sFOR\\b)*+");
    /** What may stand between two words. gh-ost puts a comment after the first word of each statement. */
    static final String SPACE = "(?:\\s++|/\\*M?!\\d*+|/\\*.*?\\*/|\\*/|(?:--\\s|#)[^\\n]*+)++";
    private static final Pattern DEFINES = Pattern.compile("(?is)(?:CREATE|ALTER|DROP|RENAME)" + SPACE
            + "(?:(?:OR|REPLACE|ONLINE|IGNORE|UNIQUE)" + SPACE + ")*(?:TABLES?|INDEX|DATABASE|SCHEMA)\\b");
    private static final Pattern WRITES = Pattern.compile("(?i)(?:INSERT|UPDATE|DELETE|REPLACE|LOAD|WITH)\\b");
    private static final Pattern QUOTED = Pattern.compile("'(?:[^'\\\\]++|\\\\.)*+'|`[^`]*+`|\"((?:[^\"]++|\"\")*+)\"", Pattern.DOTALL);

    private record Mapped(RawEvent event, TableId id, Table table, boolean isCaptured) {}

    final BinlogGaps gaps;
    private final BinaryLogClient client;
    private final List<BinaryLogClient.EventListener> listeners;
    private final EventDeserializer deserializer;
    private final EventDispatcher<?, ?> dispatcher;
    private final BinlogDatabaseSchema<BinlogPartition, BinlogOffsetContext<?>, ?, ?> schema;
    private final Tables tables;
    private final BinlogConnectorConfig config;
    private final BinlogPartition partition;
    private final BinlogOffsetContext<?> offset;
    private final ChangeEventSourceCoordinator<?, ?> coordinator;
    private final Queue<String> history;
    private final Charsets charsets;
    private final boolean isMariaDb;
    private final Map<TableId, Boolean> areCaptured = new HashMap<>();
    private final Semaphore roomKb = new Semaphore(MOST_QUEUED_KB);
    private long position, unnotedBytes;
    // The transaction that is being read.
    private final Map<Long, Mapped> mapped = new HashMap<>();
    private final Set<Long> unsentMaps = new HashSet<>();
    private final Set<TableId> written = new HashSet<>();
    private Event gtidEvent;
    private String gtid;
    private long thread = -1, rowsPosition;
    private RawEvent rowsQuery, latest;
    private boolean hasBegun, isRenumbering;
    private int nextRow;

    BinlogForwarder(ChangeEventSourceCoordinator<?, ?> coordinator, BinaryLogClient client, BinlogReader.Settings settings) {
        this.coordinator = coordinator;
        this.client = client;
        listeners = List.copyOf(client.getEventListeners());
        deserializer = field(client, "eventDeserializer");
        dispatcher = field(coordinator, "eventDispatcher");
        Bridge.stopMetrics(coordinator);
        schema = field(coordinator, "schema");
        config = field(coordinator, "connectorConfig");
        partition = BinlogForwarder.<Offsets<BinlogPartition, ?>>field(coordinator, "previousOffsets").getTheOnlyPartition();
        offset = (BinlogOffsetContext<?>) coordinator.getStreamingSource().orElseThrow().getOffsetContext();
        history = BridgeSchemaHistory.outboxOf(config.getConfig());
        charsets = new Charsets(config.getBeanRegistry());
        isMariaDb = settings.isMariaDb();
        tables = field(schema, "tables");
        gaps = new BinlogGaps(settings.cascades(), tables, this::isCaptured);
    }

    /** Debezium has no hook for any of this. Its version is pinned, so the names of its fields hold. */
    @SuppressWarnings("unchecked")
    static <T> T field(Object owner, String name) {
        for (Class<?> type = owner.getClass(); ; type = type.getSuperclass()) {
            try {
                Field field = type.getDeclaredField(name);
                field.setAccessible(true);
                return (T) field.get(owner);
            } catch (NoSuchFieldException inherited) {
                continue;
            } catch (IllegalAccessException error) {
                throw new IllegalStateException(error);
            }
        }
    }

    private boolean isCaptured(TableId table) {
        return areCaptured.computeIfAbsent(table, config.getTableFilters().dataCollectionFilter()::isIncluded);
    }

    /** The events that follow count as being here. Those of a compressed or an XA transaction all share one position. */
    void moveTo(long position) {
        this.position = position;
    }

    Event parse(RawEvent raw) throws IOException {
        Event event = deserializer.nextEvent(new ByteArrayInputStream(raw.bytes()));
        event.<EventHeaderV4>getHeader().setNextPosition(position + raw.bytes().length);
        return event;
    }

    void send(Event event) {
        for (BinaryLogClient.EventListener listener : listeners) {
            listener.onEvent(event);
        }
    }

    private void send(EventType type, EventData data) {
        EventHeaderV4 header = new EventHeaderV4();
        header.setEventType(type);
        header.setTimestamp(latest.seconds() * 1000);
        header.setServerId(latest.serverId());
        header.setNextPosition(position);
        send(new Event(header, data));
    }

    private void sendQuery(String database, String sql) {
        QueryEventData query = new QueryEventData();
        query.setThreadId(thread);
        query.setDatabase(database);
        query.setSql(sql);
        send(EventType.QUERY, query);
    }

    void open(Event gtidEvent, String gtid) {
        this.gtidEvent = gtidEvent;
        this.gtid = gtid;
    }

    void noteSession(RawEvent begin) {
        thread = begin.number(RawEvent.HEADER, 4);
    }

    private void begin() {
        if (!hasBegun) {
            hasBegun = true;
            // Debezium takes its times from the events that it has been sent before.
            if (gtidEvent != null) {
                send(gtidEvent);
            }
            offset.startGtid(gtid, null);
            sendQuery("", "BEGIN");
        }
    }

    void close() {
        if (hasBegun) {
            send(EventType.XID, new XidEventData());
        }
        hasBegun = false;
        thread = -1;
        rowsQuery = null;
        mapped.clear();
        unsentMaps.clear();
        written.clear();
    }

    void forward(RawEvent event) throws Exception {
        latest = event;
        switch (event.type()) {
            case RawEvent.TABLE_MAP -> map(event);
            case RawEvent.WRITE_ROWS, RawEvent.UPDATE_ROWS, RawEvent.DELETE_ROWS, RawEvent.PARTIAL_UPDATE_ROWS,
                    RawEvent.WRITE_ROWS_V1, RawEvent.UPDATE_ROWS_V1, RawEvent.DELETE_ROWS_V1 -> forwardRows(event);
            case RawEvent.QUERY, RawEvent.EXECUTE_LOAD_QUERY -> forwardStatement(event.query());
            case RawEvent.ROWS_QUERY, RawEvent.ANNOTATE_ROWS -> rowsQuery = config.isSqlQueryIncluded() ? event : null;
            case RawEvent.INCIDENT -> gaps.missAll(BinlogGaps.INCIDENT);
            default -> {}
        }
    }

    private void map(RawEvent event) {
        RawEvent.TableMap map = event.tableMap();
        TableId id = new TableId(map.database(), null, map.table());
        Table table = tables.forTable(id);
        int hidden = table == null ? 0 : map.columns() - table.columns().size();
        // MariaDB logs a hidden column of hashes for each UNIQUE that is too long for an index.
        boolean fits = hidden == 0 || isMariaDb && hidden > 0 && map.endsWithBigint();
        mapped.put(event.tableId(), new Mapped(event, id, fits ? table : null, isCaptured(id)));
        unsentMaps.add(event.tableId());
    }

    private void forwardRows(RawEvent raw) throws Exception {
        Mapped target = mapped.get(raw.tableId());
        boolean mayCascade = gaps.mayCascade(target.id(), raw);
        if (!target.isCaptured() && !mayCascade) {
            return;
        }
        if (target.table() == null || !raw.hasWholeRows()) {
            gaps.missRows(target.id(), raw, target.table() == null);
            return;
        }
        Event map = unsentMaps.remove(raw.tableId()) ? parse(target.event()) : null;
        Event rows = parse(raw);
        int count = trim(rows.getData(), target.table().columns().size());
        if (mayCascade) {
            gaps.cascade(target.id(), raw, target.table(), rows.getData());
        }
        if (target.isCaptured()) {
            begin();
            numberRows(count);
            for (Event event : new Event[] {rowsQuery == null ? null : parse(rowsQuery), map, rows}) {
                if (event != null) {
                    send(event);
                }
            }
            rowsQuery = null;
            written.add(target.id());
            waitForRoom(raw.bytes().length);
        }
    }

    /** Cuts hidden columns off, and gives the number of rows. */
    private static int trim(EventData data, int columns) {
        if (data instanceof UpdateRowsEventData update) {
            if (update.getRows().get(0).getKey().length > columns) {
                update.getRows().replaceAll(row -> Map.entry(Arrays.copyOf(row.getKey(), columns), Arrays.copyOf(row.getValue(), columns)));
            }
            return update.getRows().size();
        }
        var rows = data instanceof WriteRowsEventData write ? write.getRows() : ((DeleteRowsEventData) data).getRows();
        if (!rows.isEmpty() && rows.get(0).length > columns) {
            rows.replaceAll(row -> Arrays.copyOf(row, columns));
        }
        return rows.size();
    }

    /** A consumer tells a repeated change by its position and its row's number, so no two may have the same. */
    private void numberRows(int count) throws InterruptedException {
        int first = position == rowsPosition ? nextRow : 0;
        if (first > 0 || isRenumbering) {
            note(new Note.FirstRow(first));
        }
        isRenumbering = first > 0;
        rowsPosition = position;
        nextRow = first + count;
    }

    /** The engine's queue counts rows, and would hold thousands however large they are. */
    private void waitForRoom(int bytes) throws InterruptedException {
        unnotedBytes += bytes;
        if (unnotedBytes >= KB_A_NOTE << 10) {
            int kb = (int) Math.min(unnotedBytes >> 10, MOST_QUEUED_KB);
            unnotedBytes = 0;
            note((Runnable) () -> roomKb.release(kb));
            while (!roomKb.tryAcquire(kb, 100, TimeUnit.MILLISECONDS) && client.isConnected()) {}
        }
    }

    private void forwardStatement(RawEvent.Query query) {
        String sql = charsets.decodeStatement(query.text(), query.collation());
        if (query.hasAnsiQuotes()) {
            sql = QUOTED.matcher(sql).replaceAll(match -> Matcher.quoteReplacement(
                    match.group(1) == null ? match.group() : "`" + match.group(1).replace("\"\"", "\"").replace("`", "``") + "`"));
        }
        Matcher preamble = PREAMBLE.matcher(sql);
        String bare = sql.substring(preamble.lookingAt() ? preamble.end() : 0);
        // Without its start, the end of a comment that the server executes is left over.
        sql = sql.substring(0, sql.length() - bare.length()).matches("(?s).*/\\*M?!\\d*\\s*") ? bare.replaceFirst("\\*/", " ") : bare;
        if (sql.regionMatches(true, 0, "TRUNCATE", 0, 8)) {
            if (gaps.tablesIn(query.database(), sql).stream().anyMatch(this::isCaptured)) {
                begin();
                sendQuery(query.database(), sql);
            }
        } else if (sql.startsWith("ROLLBACK")) {
            written.forEach(table -> gaps.miss(table, BinlogGaps.ROLLBACK));
        } else if (WRITES.matcher(sql).lookingAt()) {
            gaps.missStatement(query.database(), sql);
        } else if (DEFINES.matcher(sql).lookingAt()) {
            define(query.database(), sql);
        }
    }

    /** Debezium would stop for good at a statement that it cannot parse. */
    private void define(String database, String sql) {
        var isCapturedDatabase = config.getTableFilters().databaseFilter();
        if (!isCapturedDatabase.test(database) && BinlogGaps.wordsOf(sql).stream().noneMatch(isCapturedDatabase)) {
            return;
        }
        List<TableId> named = gaps.tablesIn(database, sql);
        gaps.missMovedRows(named, sql);
        try {
            for (SchemaChangeEvent change : schema.parseStreamingDdl(partition, sql, database, offset, Instant.now())) {
                schema.applySchemaChange(change);
            }
        } catch (RuntimeException unparsed) {
            gaps.missDefinitions(named, sql);
        }
        named.stream().filter(id -> tables.forTable(id) == null).forEach(this::recordDrop);
    }

    /** Debezium records nothing about the old name after ALTER TABLE ... RENAME, or a move to another database. */
    private void recordDrop(TableId table) {
        Document drop = Document.create("type", "DROP", "id", table.toDoubleQuotedString());
        history.add(Document.create("tableChanges", Array.create().add(drop)).toString());
    }

    void mark(long point, BinlogReader.Offset at) throws InterruptedException {
        Map<String, Object> news = gaps.take();
        if (!history.isEmpty()) {
            news = new HashMap<>(news);
            news.put("history", new ArrayList<>(history));
            history.clear();
        }
        if (coordinator.getErrorHandler().getProducerThrowable() == null) {
            note(new Note.Mark(point, List.of(at, news)));
        }
    }

    /** Python takes a long silence for a lost connection. */
    void showLife() throws InterruptedException {
        note(new Note.Mark(-1, null));
    }

    private void note(Object content) throws InterruptedException {
        dispatcher.enqueueNotification(new Note(content));
    }
}
