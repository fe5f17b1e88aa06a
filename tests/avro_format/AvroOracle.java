import com.fasterxml.jackson.databind.ObjectMapper;
import io.apicurio.registry.serde.avro.NonRecordContainer;
import io.apicurio.registry.utils.converter.avro.AvroData;
import io.debezium.schema.SchemaNameAdjuster;
import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import java.util.Map;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.connect.data.ConnectSchema;
import org.apache.kafka.connect.data.Field;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.json.JsonConverter;

/**
 * Reads lines of Connect's JSON, and prints the Avro schema and bytes that AvroData makes of each.
 * For a line that is a JSON text, it prints the names that Debezium's adjusters make of it.
 */
public class AvroOracle {
    public static void main(String[] arguments) throws Exception {
        var converter = new JsonConverter();
        converter.configure(Map.of("replace.null.with.default", false), false);
        var avroData = new AvroData(1000);
        var json = new ObjectMapper();
        var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        for (String line = in.readLine(); line != null; line = in.readLine()) {
            if (line.startsWith("\"")) {
                var name = json.readValue(line, String.class);
                out.println(json.writeValueAsString(Map.of(
                    "field avro", SchemaNameAdjuster.AVRO_FIELD_NAMER.adjust(name),
                    "field avro_unicode", SchemaNameAdjuster.AVRO_UNICODE_FIELD_NAMER.adjust(name),
                    "schema avro", SchemaNameAdjuster.AVRO.adjust(name),
                    "schema avro_unicode", SchemaNameAdjuster.AVRO_UNICODE.adjust(name))));
                continue;
            }
            var read = converter.toConnectData("t", line.getBytes(StandardCharsets.UTF_8));
            var schema = adjusted(read.schema());
            var avroSchema = avroData.fromConnectSchema(schema);
            var value = avroData.fromConnectData(schema, copy(schema, read.value()));
            var bytes = new ByteArrayOutputStream();
            new GenericDatumWriter<>(avroSchema).write(
                value instanceof NonRecordContainer<?> held ? held.getValue() : value,
                EncoderFactory.get().directBinaryEncoder(bytes, null));
            var hex = HexFormat.of().formatHex(bytes.toByteArray());
            out.println("[" + avroSchema + ",\"" + hex + "\"]");
        }
    }

    /** The corpus was recorded without the adjustment of names that Avro needs. */
    static Schema adjusted(Schema schema) {
        if (schema.type() != Schema.Type.STRUCT) {
            return schema;
        }
        var fields = schema.fields().stream()
            .map(f -> new Field(
                SchemaNameAdjuster.AVRO_FIELD_NAMER.adjust(f.name()), f.index(), adjusted(f.schema())))
            .toList();
        var name = schema.name() == null ? null : SchemaNameAdjuster.AVRO.adjust(schema.name());
        return new ConnectSchema(schema.type(), schema.isOptional(), schema.defaultValue(), name,
            schema.version(), schema.doc(), schema.parameters(), fields, null, null);
    }

    /** Its structs keep their nulls, as under the converter's ignore.default.for.nullables. */
    static Object copy(Schema schema, Object value) {
        if (!(value instanceof Struct struct)) {
            return value;
        }
        var copy = new Struct(schema) {
            @Override
            public Object get(Field field) {
                var own = struct.schema().fields().get(field.index());
                return copy(field.schema(), struct.getWithoutDefault(own.name()));
            }
        };
        return copy;
    }
}
