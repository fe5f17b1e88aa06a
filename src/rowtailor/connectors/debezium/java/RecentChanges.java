package rowtailor;

import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Deque;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.connect.data.Field;
import org.apache.kafka.connect.data.Struct;

/**
 * The stream's changes to the tables that are being read, as they are before any Java step. They
 * bring a chunk's rows up to date, for any connector whose changes carry whole rows.
 */
public final class RecentChanges {
    /** The point is where its transaction starts. A truncate has neither image. */
    private record Change(long point, Struct before, Struct after) {}

    /** Past this many, as in one huge transaction, they are dropped and the chunks are read again. */
    private static final int MOST_CHANGES = 200_000;

    private final Map<String, Deque<Change>> byTable = new ConcurrentHashMap<>();
    private long keptFrom, completeFrom;

    public void watch(String table) {
        byTable.putIfAbsent(table, new ArrayDeque<>());
    }

    public void stopWatching() {
        byTable.clear();
    }

    boolean isWatching() {
        return !byTable.isEmpty();
    }

    public synchronized void forgetBefore(long point) {
        keptFrom = point;
        for (Deque<Change> changes : byTable.values()) {
            while (!changes.isEmpty() && changes.peek().point() < point) {
                changes.poll();
            }
        }
    }

    synchronized void add(String table, long point, Struct envelope) {
        Deque<Change> changes = byTable.get(table);
        if (changes != null && point >= Math.max(keptFrom, completeFrom)) {
            changes.add(new Change(point, envelope.getStruct("before"), envelope.getStruct("after")));
            if (changes.size() > MOST_CHANGES) {
                byTable.values().forEach(Deque::clear);
                completeFrom = point + 1;
            }
        }
    }

    private synchronized List<Change> between(String table, long from, long to) {
        return byTable.getOrDefault(table, new ArrayDeque<>()).stream().filter(each -> each.point() >= from && each.point() < to).toList();
    }

    public boolean hasAny(String table, long from, long to) {
        return !between(table, from, to).isEmpty();
    }

    /**
     * Null if the table was truncated, or if changes were dropped. With a key, it does no harm if the
     * rows have seen some of these changes. Without one they must have seen none.
     */
    public synchronized Patches patches(String table, String[] key, long from, long to) {
        if (from < completeFrom) {
            return null;
        }
        Patches patches = new Patches(List.of(key));
        for (Change change : between(table, from, to)) {
            if (change.before() == null && change.after() == null) {
                return null;
            }
            patches.change(change.before(), change.after());
        }
        return patches;
    }

    public static final class Patches {
        private final List<String> key;
        /** By the values of the key, or of all columns: the rows that are new, and how many old ones are gone. */
        private final Map<List<Object>, List<Struct>> added = new LinkedHashMap<>();
        private final Map<List<Object>, Integer> removed = new HashMap<>();

        private Patches(List<String> key) {
            this.key = key;
        }

        private void change(Struct before, Struct after) {
            if (before != null) {
                List<Object> identity = identityOf(before);
                List<Struct> same = added.getOrDefault(identity, List.of());
                if (same.isEmpty()) {
                    removed.merge(identity, 1, Integer::sum);
                } else {
                    same.remove(same.size() - 1);
                }
            }
            if (after != null) {
                List<Object> identity = identityOf(after);
                added.computeIfAbsent(identity, each -> new ArrayList<>()).add(after);
                if (!key.isEmpty()) {
                    removed.put(identity, 1);
                }
            }
        }

        private List<Object> identityOf(Struct row) {
            List<Object> values = new ArrayList<>();
            for (String name : key.isEmpty() ? row.schema().fields().stream().map(Field::name).toList() : key) {
                Object value = row.getWithoutDefault(name);
                values.add(value instanceof byte[] bytes ? ByteBuffer.wrap(bytes) : value);
            }
            return values;
        }

        /** The rows as they are after the changes, in their order. */
        public List<Struct> apply(List<Struct> rows) {
            if (removed.isEmpty()) {
                return rows;
            }
            List<Struct> patched = new ArrayList<>(rows.size());
            for (Struct row : rows) {
                List<Object> identity = identityOf(row);
                if (removed.getOrDefault(identity, 0) == 0) {
                    patched.add(row);
                } else {
                    removed.merge(identity, -1, Integer::sum);
                    if (!key.isEmpty() && added.containsKey(identity)) {
                        patched.addAll(added.remove(identity));
                    }
                }
            }
            return patched;
        }

        /** The new rows that have not taken the place of one that was read. */
        public List<Struct> rest() {
            return added.values().stream().flatMap(Collection::stream).toList();
        }
    }
}
