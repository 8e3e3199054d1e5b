import java.io.IOException;
import java.net.URI;
import java.net.URISyntaxException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.DelegateToFileSystem;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.service.Service;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.nodemanager.NodeManager;
import org.apache.hadoop.yarn.server.resourcemanager.ResourceManager;

/**
 * `Hadoop HOME NODES USER` runs Hadoop's daemons in one JVM, with the site files on the class path,
 * until input ends. With no nodes it leaves out YARN.
 */
public class Hadoop {
  /** Without its native library, Hadoop would start chmod for each file of a Python environment. */
  public static class LocalDisk extends DelegateToFileSystem {
    public LocalDisk(URI uri, Configuration conf) throws IOException, URISyntaxException {
      super(uri, new RawLocalFileSystem(), conf, "file", false);
    }

    @Override
    public void setPermission(org.apache.hadoop.fs.Path file, FsPermission mode)
        throws IOException {
      Files.setAttribute(Path.of(file.toUri().getPath()), "unix:mode", (int) mode.toShort());
    }

    @Override
    public int getUriDefaultPort() {
      return -1;
    }
  }

  public static void main(String[] arguments) {
    Runtime.getRuntime().addShutdownHook(new Thread(Hadoop::stop));
    try {
      run(Path.of(arguments[0]), Integer.parseInt(arguments[1]), arguments[2]);
    } catch (Throwable error) {
      error.printStackTrace();
    }
    stop();
  }

  static void stop() {
    ProcessHandle.current().descendants().forEach(ProcessHandle::destroyForcibly); // containers
    Runtime.getRuntime().halt(0);
  }

  static void run(Path home, int nodes, String user) throws Exception {
    Thread.currentThread().setContextClassLoader(Hadoop.class.getClassLoader());
    Configuration.addDefaultResource("daemons-site.xml");
    DefaultMetricsSystem.setMiniClusterMode(true);
    NameNode.format(new HdfsConfiguration());
    NameNode.createNameNode(new String[0], new HdfsConfiguration());
    DataNode dataNode = DataNode.createDataNode(new String[0], new HdfsConfiguration());
    FileSystem files = FileSystem.get(new HdfsConfiguration());
    files.mkdirs(new org.apache.hadoop.fs.Path("/user/" + user));
    files.setOwner(new org.apache.hadoop.fs.Path("/user/" + user), user, null);
    if (nodes > 0) {
      startYarn(home, nodes);
    }
    while (!dataNode.isDatanodeFullyStarted()) {
      Thread.sleep(100);
    }
    Files.createFile(home.resolve("ready"));
    System.in.readAllBytes();
  }

  static void startYarn(Path home, int nodes) throws Exception {
    ResourceManager resourceManager = new ResourceManager();
    start(resourceManager, new YarnConfiguration());
    for (int index = 0; index < nodes; index++) {
      Configuration conf = new YarnConfiguration();
      conf.set("yarn.nodemanager.local-dirs", home + "/node-" + index);
      conf.set("yarn.nodemanager.log-dirs", home + "/logs/node-" + index);
      start(new NodeManager(), conf);
    }
    while (resourceManager.getRMContext().getRMNodes().size() < nodes) {
      Thread.sleep(100);
    }
  }

  static void start(Service service, Configuration conf) {
    service.init(conf);
    service.start();
  }
}
