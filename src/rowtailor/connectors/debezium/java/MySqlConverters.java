package rowtailor;

import io.debezium.bean.StandardBeanNames;
import io.debezium.relational.Column;
import io.debezium.relational.RelationalDatabaseSchema;
import io.debezium.relational.Table;
import io.debezium.relational.TableId;
import io.debezium.relational.ValueConverter;
import io.debezium.service.spi.ServiceRegistry;
import java.nio.ByteBuffer;
import java.sql.SQLSyntaxErrorException;
import java.sql.Types;
import java.time.Year;
import java.time.ZonedDateTime;
import java.time.format.DateTimeFormatter;
import java.time.format.DateTimeFormatterBuilder;
import java.util.Arrays;
import java.util.BitSet;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.UUID;
import java.util.function.Function;
import java.util.function.IntFunction;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.kafka.connect.data.Field;
import org.apache.kafka.connect.data.SchemaBuilder;

/**
 * Replaces the converters of Debezium that give a wrong value for MySQL.
 *
 * <p>A column's default passes through its converter too, and has been converted once by then.
 */
public final class MySqlConverters extends ConverterOverrides {
    private static final Pattern ESCAPE = Pattern.compile("\\\\(.)|''", Pattern.DOTALL);
    private static final Pattern ZERO_DATE = Pattern.compile("^'?0(?:000|'?$)|-00");

    private final boolean isMariaDb;
    private Charsets charsets;

    private MySqlConverters(boolean isMariaDb) {
        this.isMariaDb = isMariaDb;
    }

    public static void registerIn(ServiceRegistry registry, boolean isMariaDb) {
        new MySqlConverters(isMariaDb).registerIn(registry);
    }

    @Override
    public Optional<SchemaBuilder> registerConverterFor(TableId table, Column column, Object defaultValue) {
        return super.registerConverterFor(table, column, defaultValue).or(() -> Optional.ofNullable(switch (typeOf(column)) {
            // BOOLEAN is TINYINT(1), and holds any number that fits.
            case "BOOL", "BOOLEAN" -> SchemaBuilder.int16();
            // A zero date is null, whatever the column says.
            case "DATE", "DATETIME", "TIMESTAMP" -> isInKey(table, column) ? null : builtIns().schemaBuilder(column).optional();
            // In MariaDB, JSON is another name for LONGTEXT.
            case "JSON" -> isMariaDb ? SchemaBuilder.string() : null;
            default -> null;
        }));
    }

    @Override
    ValueConverter overrideFor(TableId table, Column column) {
        return switch (typeOf(column)) {
            case "BOOL", "BOOLEAN" -> data -> data instanceof Boolean flag ? (Short) (short) (flag ? 1 : 0)
                    : data instanceof Number number ? (Short) number.shortValue() : null;
            case "YEAR" -> MySqlConverters::toYear;
            case "DATE", "DATETIME", "TIMESTAMP" -> toTemporal(table, column);
            case "ENUM" -> toMember(membersOf(table, column));
            case "SET" -> toMembers(membersOf(table, column));
            case "JSON" -> isMariaDb ? toText("utf8mb4") : MySqlConverters::toJson;
            case "UUID" -> MySqlConverters::toUuid;
            default -> isText(column) ? toText(column.charsetName()) : null;
        };
    }

    static String typeOf(Column column) {
        return column.typeName().toUpperCase(Locale.ROOT);
    }

    static boolean isText(Column column) {
        return List.of(Types.CHAR, Types.VARCHAR, Types.NCHAR, Types.NVARCHAR).contains(column.jdbcType());
    }

    private boolean isInKey(TableId id, Column column) {
        Table table = beans.lookupByName(StandardBeanNames.DATABASE_SCHEMA, RelationalDatabaseSchema.class).tableFor(id);
        return table != null && table.isPrimaryKeyColumn(column.name());
    }

    private Charsets charsets() {
        return charsets = charsets != null ? charsets : new Charsets(beans);
    }

    private ValueConverter toText(String charset) {
        Function<byte[], String> decoder = charsets().decoderFor(charset);
        return data -> data instanceof byte[] bytes ? decoder.apply(bytes) : data;
    }

    /** The binlog stores years as offsets from 1900, so the year 0 arrives as 1900. Real years start at 1901. */
    private static Object toYear(Object data) {
        if (data instanceof Year year) {
            return year.getValue() == 1900 ? 0 : year.getValue();
        }
        return data == null ? null : ((Number) data).intValue();
    }

    /** Debezium would give the column's default, or 1970, for a zero date. */
    private ValueConverter toTemporal(TableId table, Column column) {
        ValueConverter builtIn = builtIns().converter(column, new Field(column.name(), 0, builtIns().schemaBuilder(column).build()));
        // It gives the same text as Debezium, which builds a new formatter for each value.
        DateTimeFormatter inUtc = new DateTimeFormatterBuilder().appendInstant(Math.max(column.length(), 0)).toFormatter(Locale.ROOT);
        boolean isInKey = isInKey(table, column);
        boolean hasNoDefault = !isInKey && ZERO_DATE.matcher(column.defaultValueExpression().orElse("")).find();
        return data -> {
            if (data == null && isInKey) {
                throw new IllegalArgumentException("A zero date is in the key of " + table);
            }
            if (data == null || data instanceof Number || data instanceof String) {
                return hasNoDefault ? null : data;
            }
            return data instanceof ZonedDateTime timestamp ? inUtc.format(timestamp) : builtIn.convert(data);
        };
    }

    /** Debezium's own list has a backslash before each comma, and keeps most of SQL's escapes. */
    private IntFunction<String> membersOf(TableId table, Column column) {
        String[] members = column.enumValues().stream()
                .map(literal -> literal.substring(1, literal.length() - 1).replaceFirst(" +$", ""))
                .map(text -> ESCAPE.matcher(text).replaceAll(match -> Matcher.quoteReplacement(unescape(match.group(1)))))
                .toArray(String[]::new);
        BitSet doubtful = new BitSet();
        for (int place = 0; place < members.length; place++) {
            doubtful.set(place, members[place].contains("?") && !"latin1".equals(column.charsetName()));
        }
        return place -> {
            String found = doubtful.get(place) ? findMember(table, column, place, members[place]) : null;
            if (found != null) {
                members[place] = found;
                doubtful.clear(place);
            }
            return members[place];
        };
    }

    /** The server's catalog has a question mark for each character that needs four bytes. Only a row has the character. */
    private String findMember(TableId table, Column column, int place, String inCatalog) {
        String name = quoted(column.name());
        boolean isSet = typeOf(column).equals("SET");
        String test = isSet ? "(%s + 0) >> %d & 1".formatted(name, place) : "%s + 0 = %d".formatted(name, place + 1);
        // A set lists its members in order, so this one follows as many as there are lower bits.
        String before = "BIT_COUNT((%s + 0) & ((1 << %d) - 1))".formatted(name, place);
        String member = isSet ? "SUBSTRING_INDEX(SUBSTRING_INDEX(%s, ',', %s + 1), ',', -1)".formatted(name, before) : name;
        try {
            String found = charsets().ask("SELECT (SELECT %s FROM %s.%s WHERE %s LIMIT 1)".formatted(member, quoted(table.catalog()), quoted(table.table()), test));
            return found != null && found.replaceAll("[^\\x00-\\uffff]", "?").equals(inCatalog) ? found : null;
        } catch (IllegalStateException error) {
            if (error.getCause() instanceof SQLSyntaxErrorException) {
                return null; // The table has been altered since.
            }
            throw error;
        }
    }

    private static String quoted(String name) {
        return "`" + name.replace("`", "``") + "`";
    }

    private static String unescape(String letter) {
        int place = letter == null ? -1 : "0bnrtZ".indexOf(letter);
        return letter == null ? "'" : place < 0 ? letter : "\0\b\n\r\t\032".substring(place, place + 1);
    }

    private static ValueConverter toMember(IntFunction<String> members) {
        return data -> data instanceof Integer number ? (number == 0 ? "" : members.apply(number - 1)) : data;
    }

    private static ValueConverter toMembers(IntFunction<String> members) {
        return data -> data instanceof Long bits
                ? IntStream.range(0, Long.SIZE).filter(place -> (bits >>> place & 1) == 1).mapToObj(members).collect(Collectors.joining(","))
                : data;
    }

    /** A column that was added as NOT NULL holds no bytes in older rows, and the server prints null for that. */
    private static Object toJson(Object data) {
        if (data instanceof byte[] binary) {
            return binary.length == 0 ? "null" : MySqlJson.ofBinary(binary);
        }
        return data == null ? null : MySqlJson.ofText((String) data);
    }

    /** The log leaves the zeros at the end of the 16 bytes out. */
    private static Object toUuid(Object data) {
        if (data instanceof byte[] bytes) {
            ByteBuffer whole = ByteBuffer.wrap(Arrays.copyOf(bytes, 16));
            return new UUID(whole.getLong(), whole.getLong()).toString();
        }
        return data;
    }
}
