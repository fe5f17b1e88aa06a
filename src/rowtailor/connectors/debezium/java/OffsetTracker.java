package rowtailor;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.source.SourceRecord;

/** Tracks each partition's latest offset that is safe to resume from, because no later record shares it. */
final class OffsetTracker {
    private final Map<Map<String, ?>, Map<String, ?>> offsets = new HashMap<>();
    private boolean isInTransaction;

    void sawTransaction(SourceRecord record, boolean isEnd) {
        isInTransaction = !isEnd;
        sawResumable(record);
    }

    /** A delete shares its offset with a tombstone, and with the insert of a key change. */
    void sawEvent(SourceRecord record) {
        boolean isResumable = record.value() instanceof Struct envelope
                ? !List.of("d", "r").contains(envelope.getString("op"))
                : record.headers().lastWithName("__debezium.newkey") == null;
        if (isResumable) {
            sawResumable(record);
        }
    }

    void sawResumable(SourceRecord record) {
        if (!isInTransaction && record.sourceOffset() != null) {
            offsets.put(record.sourcePartition(), record.sourceOffset());
        }
    }

    /** Pairs of partition and offset, for those that have moved since the last call. */
    List<List<Map<String, ?>>> take() {
        List<List<Map<String, ?>>> pairs = offsets.entrySet().stream()
                .map(entry -> List.of(entry.getKey(), entry.getValue()))
                .toList();
        offsets.clear();
        return pairs;
    }
}
