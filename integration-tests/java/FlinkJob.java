import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import org.apache.flink.api.common.JobID;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.connector.source.util.ratelimit.RateLimiterStrategy;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.datagen.source.DataGeneratorSource;
import org.apache.flink.core.execution.SavepointFormatType;
import org.apache.flink.runtime.jobgraph.SavepointRestoreSettings;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.flink.table.types.logical.BigIntType;
import org.apache.flink.types.RowKind;
import org.apache.iceberg.Table;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.data.IcebergGenerics;
import org.apache.iceberg.flink.CatalogLoader;
import org.apache.iceberg.flink.TableLoader;
import org.apache.iceberg.flink.sink.FlinkSink;
import org.apache.iceberg.flink.sink.IcebergSink;

/**
 * Streams numbered events into tables with the columns `key` and `event`. A table whose name starts
 * with `upserts` takes each as an upsert or a delete of its key, and any other appends them all.
 */
public class FlinkJob {
  private static final InternalTypeInfo<RowData> ROW =
      InternalTypeInfo.ofFields(new BigIntType(false), new BigIntType());

  private final MiniCluster cluster;
  private final CatalogLoader catalog;
  private final Configuration settings;

  public FlinkJob(Map<String, String> flink, Map<String, String> catalogProperties)
      throws Exception {
    settings = Configuration.fromMap(flink);
    var hadoop = new org.apache.hadoop.conf.Configuration();
    catalog =
        CatalogLoader.custom("lake", catalogProperties, hadoop, "org.apache.iceberg.jdbc.JdbcCatalog");
    var shape = new MiniClusterConfiguration.Builder().setConfiguration(settings);
    cluster = new MiniCluster(shape.setNumSlotsPerTaskManager(2).build());
    cluster.start();
  }

  /** PyIceberg, which creates the tables, cannot write version 3. */
  public void upgrade(String name, int version) {
    load(name).updateProperties().set("format-version", String.valueOf(version)).commit();
  }

  /** A table whose name ends with `v1` gets Iceberg's older sink. `savepoint` may be null. */
  public JobID submit(List<String> tables, long events, long keys, int perSecond, String savepoint)
      throws Exception {
    var environment = new StreamExecutionEnvironment(settings).setParallelism(1);
    environment.enableCheckpointing(Duration.ofSeconds(1).toMillis());
    var source =
        new DataGeneratorSource<RowData>(
            event -> GenericRowData.of(event * event % keys, event),
            events,
            RateLimiterStrategy.perSecond(perSecond),
            ROW);
    var rows = environment.fromSource(source, WatermarkStrategy.noWatermarks(), "events").uid("events");
    for (String name : tables) {
      boolean upserts = name.startsWith("upserts");
      DataStream<RowData> input = upserts ? rows.map(FlinkJob::deleteSome, ROW) : rows;
      var table = TableLoader.fromCatalog(catalog, TableIdentifier.of("db", name));
      if (name.endsWith("v1")) {
        FlinkSink.forRowData(input).tableLoader(table).upsert(upserts).uidPrefix(name).append();
      } else {
        IcebergSink.forRowData(input).tableLoader(table).upsert(upserts).uidSuffix(name).append();
      }
    }
    var graph = environment.getStreamGraph().getJobGraph();
    if (savepoint != null) {
      graph.setSavepointRestoreSettings(SavepointRestoreSettings.forPath(savepoint));
    }
    return cluster.submitJob(graph).get().getJobID();
  }

  private static RowData deleteSome(RowData row) {
    RowKind kind = row.getLong(1) % 7 == 0 ? RowKind.DELETE : RowKind.INSERT;
    return GenericRowData.ofKind(kind, row.getLong(0), row.getLong(1));
  }

  /** The rows since the last checkpoint are then written, and only the savepoint names them. */
  public String cancelWithSavepoint(JobID job, String folder) throws Exception {
    return cluster.triggerSavepoint(job, folder, true, SavepointFormatType.CANONICAL).get();
  }

  /** Throws the job's failure, if it has failed. */
  public String status(JobID job) throws Exception {
    var graph = cluster.getArchivedExecutionGraph(job).get();
    if (graph.getFailureInfo() != null) {
      throw new IllegalStateException(graph.getFailureInfo().getExceptionAsString());
    }
    return graph.getState().name();
  }

  /** The table's rows as Iceberg's Java reader finds them, in JSON. */
  public String rows(String name) throws Exception {
    var json = new StringJoiner(",", "[", "]");
    try (var records = IcebergGenerics.read(load(name)).build()) {
      records.forEach(record -> json.add(List.of(record.get(0), record.get(1)).toString()));
    }
    return json.toString();
  }

  private Table load(String name) {
    return catalog.loadCatalog().loadTable(TableIdentifier.of("db", name));
  }
}
