"""ROS 1 bags, ROS 2 bags and RealSense recordings, read with no ROS and no SDK installed."""
