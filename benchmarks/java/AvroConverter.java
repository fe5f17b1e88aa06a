import io.apicurio.registry.utils.converter.avro.AvroData;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.IdentityHashMap;
import java.util.Map;
import org.apache.avro.generic.GenericContainer;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.io.BinaryEncoder;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.SchemaAndValue;
import org.apache.kafka.connect.storage.Converter;

/** What Confluent's converter does for each record, on Apicurio's AvroData and with no registry. */
public class AvroConverter implements Converter {
    private static final byte[] PREFIX = {0, 0, 0, 0, 1};

    private final AvroData avroData = new AvroData(1000);
    private final Map<org.apache.avro.Schema, GenericDatumWriter<Object>> writers =
        new IdentityHashMap<>();
    private BinaryEncoder encoder;

    @Override
    public void configure(Map<String, ?> configs, boolean isKey) {}

    @Override
    public byte[] fromConnectData(String topic, Schema schema, Object value) {
        if (value == null) {
            return null;
        }
        var record = (GenericContainer) avroData.fromConnectData(schema, value);
        var bytes = new ByteArrayOutputStream(256);
        bytes.writeBytes(PREFIX);
        encoder = EncoderFactory.get().binaryEncoder(bytes, encoder);
        try {
            writers.computeIfAbsent(record.getSchema(), GenericDatumWriter::new).write(record, encoder);
            encoder.flush();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        return bytes.toByteArray();
    }

    @Override
    public SchemaAndValue toConnectData(String topic, byte[] value) {
        throw new UnsupportedOperationException("A source connector only writes.");
    }
}
