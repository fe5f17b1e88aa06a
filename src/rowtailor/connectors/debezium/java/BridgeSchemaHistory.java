package rowtailor;

import io.debezium.config.Configuration;
import io.debezium.document.DocumentReader;
import io.debezium.relational.history.AbstractSchemaHistory;
import io.debezium.relational.history.HistoryRecord;
import io.debezium.relational.history.HistoryRecordComparator;
import io.debezium.relational.history.SchemaHistoryListener;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Consumer;

/**
 * Starts the connector with the tables' definitions as they were at its offset, and passes later
 * changes on to Python, which stores them together with the position.
 */
public final class BridgeSchemaHistory extends AbstractSchemaHistory {
    /** Records, one a line. Only properties with this prefix reach a history. */
    static final String GIVEN = "schema.history.internal.given";
    static final String OUTBOX = "schema.history.internal.outbox";
    /** Debezium makes the history by its class name, so its bridge is found by an id. */
    static final Map<String, Queue<String>> OUTBOXES = new ConcurrentHashMap<>();

    /** Debezium's own falls back on clocks, and then skips tables that it needs. */
    private static final HistoryRecordComparator ALL_APPLY = new HistoryRecordComparator() {
        @Override
        public boolean isAtOrBefore(HistoryRecord recorded, HistoryRecord desired) {
            return true;
        }
    };

    @Override
    public void configure(Configuration config, HistoryRecordComparator unused, SchemaHistoryListener metrics, boolean hasCatalogs) {
        // The metrics of a second history would wait a minute for their name to be free.
        super.configure(config, ALL_APPLY, SchemaHistoryListener.NOOP, hasCatalogs);
    }

    static Queue<String> outboxOf(Configuration config) {
        return OUTBOXES.get(config.getString(OUTBOX));
    }

    @Override
    protected void storeRecord(HistoryRecord record) {
        outboxOf(config).add(record.toString());
    }

    @Override
    protected void recoverRecords(Consumer<HistoryRecord> consumer) {
        synchronized (outboxOf(config)) {} // See BinlogReader.attach.
        for (String line : config.getString(GIVEN, "").lines().toList()) {
            try {
                consumer.accept(new HistoryRecord(DocumentReader.defaultReader().read(line)));
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }
    }

    @Override
    public boolean exists() {
        return true;
    }

    @Override
    public boolean storageExists() {
        return true;
    }
}
