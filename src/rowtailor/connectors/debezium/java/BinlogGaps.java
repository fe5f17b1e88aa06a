package rowtailor;

import com.github.shyiko.mysql.binlog.event.EventData;
import com.github.shyiko.mysql.binlog.event.UpdateRowsEventData;
import io.debezium.relational.Column;
import io.debezium.relational.Table;
import io.debezium.relational.TableId;
import io.debezium.relational.Tables;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.function.Predicate;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/** Notes the tables whose rows a transaction has changed without row events. causes.py words the causes. */
public final class BinlogGaps {
    /** A delete of the parent's rows, or with columns an update of those, changes these captured tables. */
    public record Cascade(String parent, List<String> columns, List<String> tables) {}

    static final String EARLIER_XA = "earlier_xa", INCIDENT = "incident", ROLLBACK = "rollback";
    private static final Pattern WORD = Pattern.compile("'(?:[^'\\\\]++|\\\\.)*+'|`((?:[^`]++|``)++)`|([\\w$\\x80-\\x{ffff}]++)", Pattern.DOTALL);
    private static final Pattern MOVES_ROWS =
            Pattern.compile("(?is)\\b(?:EXCHANGE|CONVERT)" + BinlogForwarder.SPACE + "(?:PARTITION|TABLE)\\b");

    private final Map<String, List<Cascade>> cascades;
    private final Tables tables;
    private final Predicate<TableId> isCaptured;
    private Map<String, String> missed = new HashMap<>();
    /** The tables whose definitions are no longer known, each with the statement that was not understood. */
    private Map<String, String> undefined = new HashMap<>();

    BinlogGaps(List<Cascade> cascades, Tables tables, Predicate<TableId> isCaptured) {
        this.cascades = cascades.stream().collect(Collectors.groupingBy(Cascade::parent));
        this.tables = tables;
        this.isCaptured = isCaptured;
    }

    Map<String, Object> take() {
        if (missed.isEmpty() && undefined.isEmpty()) {
            return Map.of();
        }
        Map<String, Object> taken = Map.of("missed", missed, "undefined", undefined);
        missed = new HashMap<>();
        undefined = new HashMap<>();
        return taken;
    }

    void miss(TableId table, String cause) {
        if (isCaptured.test(table)) {
            missed.put(table.toString(), cause);
        }
    }

    void missAll(String cause) {
        tables.tableIds().forEach(table -> miss(table, cause));
    }

    void missRows(TableId table, RawEvent rows, boolean isUndefined) {
        if (!isUndefined) {
            miss(table, "partial_rows");
        } else if (isCaptured.test(table) && tables.forTable(table) != null) {
            undefined.putIfAbsent(table.toString(), "");
        }
        cascade(table, rows, null, null);
    }

    void missStatement(String database, String sql) {
        for (TableId table : tablesIn(database, sql)) {
            miss(table, "statement");
            cascades.getOrDefault(table.toString(), List.of()).forEach(this::miss);
        }
    }

    /** Debezium reports only one of the two tables. */
    void missMovedRows(List<TableId> named, String sql) {
        if (MOVES_ROWS.matcher(sql).find()) {
            named.forEach(table -> miss(table, "partition"));
        }
    }

    void missDefinitions(List<TableId> named, String sql) {
        named.forEach(table -> undefined.put(table.toString(), sql));
    }

    boolean mayCascade(TableId parent, RawEvent rows) {
        return !cascades.isEmpty() && cascades.getOrDefault(parent.toString(), List.of()).stream().anyMatch(each -> fits(each, rows));
    }

    private static boolean fits(Cascade cascade, RawEvent rows) {
        return cascade.columns().isEmpty() ? rows.isDelete() : rows.isUpdate();
    }

    /** Without the parent's definition and rows, any update may have changed a key. */
    void cascade(TableId parent, RawEvent raw, Table table, EventData rows) {
        for (Cascade each : cascades.getOrDefault(parent.toString(), List.of())) {
            if (fits(each, raw) && (!(rows instanceof UpdateRowsEventData update) || changesAny(update, table, each.columns()))) {
                miss(each);
            }
        }
    }

    private void miss(Cascade cascade) {
        cascade.tables().forEach(table -> missed.putIfAbsent(table, "cascade"));
    }

    private static boolean changesAny(UpdateRowsEventData update, Table table, List<String> names) {
        for (String name : names) {
            Column column = table.columnWithName(name);
            if (column == null || update.getRows().stream().anyMatch(row ->
                    !Objects.deepEquals(row.getKey()[column.position() - 1], row.getValue()[column.position() - 1]))) {
                return true;
            }
        }
        return false;
    }

    /** The known tables that a statement may be about. */
    List<TableId> tablesIn(String database, String sql) {
        Set<String> words = wordsOf(sql).stream().map(BinlogGaps::fold).collect(Collectors.toSet());
        return tables.tableIds().stream()
                .filter(id -> words.contains(fold(id.table())) && (id.catalog().equalsIgnoreCase(database) || words.contains(fold(id.catalog()))))
                .toList();
    }

    static Set<String> wordsOf(String sql) {
        return WORD.matcher(sql).results()
                .map(match -> match.group(1) != null ? match.group(1).replace("``", "`") : match.group(2))
                .filter(Objects::nonNull)
                .collect(Collectors.toSet());
    }

    private static String fold(String name) {
        return name.toLowerCase(Locale.ROOT);
    }
}
