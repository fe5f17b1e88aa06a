package rowtailor;

import com.fasterxml.jackson.core.io.NumberOutput;
import com.github.shyiko.mysql.binlog.event.deserialization.ColumnType;
import com.github.shyiko.mysql.binlog.event.deserialization.json.JsonBinary;
import com.github.shyiko.mysql.binlog.event.deserialization.json.JsonStringFormatter;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.math.BigDecimal;
import java.util.Base64;
import java.util.Locale;

/** One text for a JSON value, whether the server has printed it or the log has it in binary. */
final class MySqlJson extends JsonStringFormatter {
    static String ofBinary(byte[] binary) {
        MySqlJson formatter = new MySqlJson();
        try {
            JsonBinary.parse(binary, formatter);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        return formatter.getString();
    }

    /** Takes the spaces out, and spells exponents and escapes as the formatter does. */
    static String ofText(String text) {
        StringBuilder compact = new StringBuilder(text.length());
        boolean isInString = false;
        for (int at = 0, end; at < text.length(); at = end) {
            char next = text.charAt(at);
            end = at + 1;
            if (next == '\\') {
                end = at + (text.charAt(end) == 'u' ? 6 : 2);
                compact.append(text, at, at + 2).append(text.substring(at + 2, end).toUpperCase(Locale.ROOT));
            } else if (!isInString && (next == '-' || Character.isDigit(next))) {
                while (end < text.length() && "0123456789.e+-".indexOf(text.charAt(end)) >= 0) {
                    end++;
                }
                String number = text.substring(at, end);
                compact.append(number.contains("e") ? toDecimal(Double.parseDouble(number)).toPlainString() : number);
            } else if (next != ' ' || isInString) {
                compact.append(next);
                isInString ^= next == '"';
            }
        }
        return compact.toString();
    }

    /** The fewest digits that give this double, with at least one after the point. */
    private static BigDecimal toDecimal(double value) {
        BigDecimal shortest = new BigDecimal(NumberOutput.toString(value, true)).stripTrailingZeros();
        return shortest.setScale(Math.max(shortest.scale(), 1));
    }

    @Override
    public void value(double value) {
        if (value == 0) {
            super.value(value);
        } else {
            value(toDecimal(value));
        }
    }

    @Override
    public void valueDatetime(int year, int month, int day, int hour, int minute, int second, int micros) {
        value(String.format(Locale.ROOT, "%04d-%02d-%02d %02d:%02d:%02d.%06d", year, month, day, hour, minute, second, micros));
    }

    @Override
    public void valueTime(int hour, int minute, int second, int micros) {
        value(String.format(Locale.ROOT, "%s%02d:%02d:%02d.%06d", hour < 0 ? "-" : "", Math.abs(hour), minute, second, micros));
    }

    @Override
    public void valueOpaque(ColumnType type, byte[] bytes) {
        value("base64:type" + type.getCode() + ":" + Base64.getMimeEncoder(76, new byte[] {'\n'}).encodeToString(bytes));
    }
}
