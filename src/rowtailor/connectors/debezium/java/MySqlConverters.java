package rowtailor;

import io.debezium.relational.Column;
import io.debezium.relational.TableId;
import io.debezium.relational.ValueConverter;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.Year;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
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
final class MySqlConverters extends ConverterOverrides {
    private static final Pattern ESCAPE = Pattern.compile("\\\\(.)|''", Pattern.DOTALL);

    @Override
    public Optional<SchemaBuilder> registerConverterFor(TableId table, Column column, Object defaultValue) {
        // BOOLEAN is TINYINT(1), and holds any number that fits.
        boolean isBoolean = typeOf(column).startsWith("BOOL");
        return super.registerConverterFor(table, column, defaultValue)
                .or(() -> isBoolean ? Optional.of(SchemaBuilder.int16()) : Optional.empty());
    }

    @Override
    ValueConverter overrideFor(Column column) {
        return switch (typeOf(column)) {
            case "BOOL", "BOOLEAN" -> data -> data instanceof Boolean flag ? (Short) (short) (flag ? 1 : 0)
                    : data instanceof Number number ? (Short) number.shortValue() : null;
            case "YEAR" -> MySqlConverters::toYear;
            case "DATE", "DATETIME", "TIMESTAMP" -> toTemporal(builtIn(column));
            case "ENUM" -> toMember(membersOf(column));
            case "SET" -> toMembers(membersOf(column));
            case "JSON" -> toJson(builtIn(column));
            default -> null;
        };
    }

    private static String typeOf(Column column) {
        return column.typeName().toUpperCase(Locale.ROOT);
    }

    /** Debezium's converter. It is given no default, because it would replace a zero date with that. */
    private ValueConverter builtIn(Column column) {
        var converters = builtIns();
        SchemaBuilder builder = converters.schemaBuilder(column);
        return converters.converter(column, new Field(column.name(), 0, (column.isOptional() ? builder.optional() : builder).build()));
    }

    /** The binlog stores years as offsets from 1900, so the year 0 arrives as 1900. Real years start at 1901. */
    private static Object toYear(Object data) {
        if (data instanceof Year year) {
            return year.getValue() == 1900 ? 0 : year.getValue();
        }
        return data == null ? null : ((Number) data).intValue();
    }

    /** In the binlog, a date in the year 0 counts as a zero date. */
    private static ValueConverter toTemporal(ValueConverter builtIn) {
        return data -> {
            if (data instanceof String text && text.startsWith("1582-10-") && !text.endsWith("Z")) {
                return builtIn.convert(LocalDateTime.parse(text));
            }
            if (data instanceof Number || data instanceof String) {
                return data;
            }
            return builtIn.convert(data instanceof LocalDate date && date.getYear() == 0 ? null : data);
        };
    }

    /** Debezium's own list has a backslash before each comma, and keeps most of SQL's escapes. */
    private static List<String> membersOf(Column column) {
        return column.enumValues().stream()
                .map(literal -> literal.substring(1, literal.length() - 1).replaceFirst(" +$", ""))
                .map(text -> ESCAPE.matcher(text).replaceAll(match -> Matcher.quoteReplacement(unescape(match.group(1)))))
                .toList();
    }

    private static String unescape(String letter) {
        int place = letter == null ? -1 : "0bnrtZ".indexOf(letter);
        return letter == null ? "'" : place < 0 ? letter : "\0\b\n\r\t\032".substring(place, place + 1);
    }

    private static ValueConverter toMember(List<String> members) {
        return data -> data instanceof Integer number ? (number == 0 ? "" : members.get(number - 1)) : data;
    }

    private static ValueConverter toMembers(List<String> members) {
        return data -> data instanceof Long bits
                ? IntStream.range(0, members.size()).filter(place -> (bits >>> place & 1) == 1).mapToObj(members::get).collect(Collectors.joining(","))
                : data;
    }

    /** Removes the spaces from a snapshot's JSON, because the binlog's JSON has none. */
    private static ValueConverter toJson(ValueConverter builtIn) {
        return data -> {
            if (!(data instanceof String text)) {
                return builtIn.convert(data);
            }
            StringBuilder compact = new StringBuilder(text.length());
            boolean isInString = false;
            for (int index = 0; index < text.length(); index++) {
                char next = text.charAt(index);
                if (next == '\\') {
                    compact.append(next).append(text.charAt(++index));
                } else if (next != ' ' || isInString) {
                    compact.append(next);
                    isInString ^= next == '"';
                }
            }
            return compact.toString();
        };
    }
}
