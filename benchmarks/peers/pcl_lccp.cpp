// Prints the processor time of PCL's LCCP on organised PCD files,
// and writes each one's labels beside it as raw 32-bit numbers.
// With Debian's libpcl-dev:
//   g++ -O3 -DNDEBUG -std=c++17 pcl_lccp.cpp -o pcl_lccp $(pkg-config --cflags pcl_common) -lpcl_{common,io,segmentation,search,kdtree,octree,features}
#include <pcl/io/pcd_io.h>
#include <pcl/segmentation/lccp_segmentation.h>
#include <pcl/segmentation/supervoxel_clustering.h>

#include <ctime>
#include <fstream>
#include <iostream>

using Point = pcl::PointXYZRGBA;
constexpr float voxel = 0.005f, seed = 0.02f, tolerance = 10;

int main(int count, char** files) {
  pcl::console::setVerbosityLevel(pcl::console::L_ERROR);
  for (int i = 1; i < count; ++i) {
    auto cloud = pcl::make_shared<pcl::PointCloud<Point>>();
    if (pcl::io::loadPCDFile(files[i], *cloud)) return 1;
    const auto start = std::clock();

    pcl::SupervoxelClustering<Point> clustering(voxel, seed);
    clustering.setUseSingleCameraTransform(false);
    clustering.setInputCloud(cloud);
    clustering.setColorImportance(0);
    clustering.setSpatialImportance(1);
    clustering.setNormalImportance(4);
    std::map<std::uint32_t, pcl::Supervoxel<Point>::Ptr> supervoxels;
    std::multimap<std::uint32_t, std::uint32_t> neighbours;
    clustering.extract(supervoxels);
    clustering.getSupervoxelAdjacency(neighbours);

    pcl::LCCPSegmentation<Point> lccp;
    lccp.setConcavityToleranceThreshold(tolerance);
    lccp.setSanityCheck(true);
    lccp.setSmoothnessCheck(true, voxel, seed, 0.1f);
    lccp.setMinSegmentSize(3);
    lccp.setInputSupervoxels(supervoxels, neighbours);
    lccp.segment();
    auto labelled = clustering.getLabeledCloud();
    lccp.relabelCloud(*labelled);

    std::cout << double(std::clock() - start) / CLOCKS_PER_SEC << "\n";
    std::ofstream out(std::string(files[i]) + ".labels", std::ios::binary);
    for (const auto& point : *labelled) out.write(reinterpret_cast<const char*>(&point.label), 4);
  }
}
