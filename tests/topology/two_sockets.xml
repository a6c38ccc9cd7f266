<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0xff" complete_cpuset="0xff" nodeset="0x3" complete_nodeset="0x3">
    <object type="Package" os_index="0" cpuset="0xf" complete_cpuset="0xf" nodeset="0x1" complete_nodeset="0x1">
      <object type="NUMANode" os_index="0" cpuset="0xf" complete_cpuset="0xf" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="Core" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1">
        <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
        <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x1" complete_nodeset="0x1"/>
      </object>
      <object type="Core" os_index="1" cpuset="0xc" complete_cpuset="0xc" nodeset="0x1" complete_nodeset="0x1">
        <object type="PU" os_index="2" cpuset="0x4" complete_cpuset="0x4" nodeset="0x1" complete_nodeset="0x1"/>
        <object type="PU" os_index="3" cpuset="0x8" complete_cpuset="0x8" nodeset="0x1" complete_nodeset="0x1"/>
      </object>
      <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[00-0f]">
        <object type="PCIDev" pci_busid="0000:01:00.0" pci_type="0300 [1a03:2000] [0000:0000] 00"/>
        <object type="PCIDev" pci_busid="0000:02:00.0" pci_type="0300 [1002:515e] [0000:0000] 00"/>
        <object type="PCIDev" pci_busid="0000:03:00.0" pci_type="0200 [15b3:1017] [0000:0000] 00" pci_link_speed="0.25">
          <object type="OSDev" name="eno1" osdev_type="2"/>
        </object>
        <object type="PCIDev" pci_busid="0000:04:00.0" pci_type="0302 [10de:1db5] [0000:0000] 00"/>
        <object type="PCIDev" pci_busid="0000:05:00.0" pci_type="0200 [15b3:1017] [0000:0000] 00" pci_link_speed="12.5">
          <object type="OSDev" name="mlx5_0" osdev_type="3"/>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0xf0" complete_cpuset="0xf0" nodeset="0x2" complete_nodeset="0x2">
      <object type="NUMANode" os_index="1" cpuset="0xf0" complete_cpuset="0xf0" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="Core" os_index="2" cpuset="0x30" complete_cpuset="0x30" nodeset="0x2" complete_nodeset="0x2">
        <object type="PU" os_index="4" cpuset="0x10" complete_cpuset="0x10" nodeset="0x2" complete_nodeset="0x2"/>
        <object type="PU" os_index="5" cpuset="0x20" complete_cpuset="0x20" nodeset="0x2" complete_nodeset="0x2"/>
      </object>
      <object type="Core" os_index="3" cpuset="0xc0" complete_cpuset="0xc0" nodeset="0x2" complete_nodeset="0x2">
        <object type="PU" os_index="6" cpuset="0x40" complete_cpuset="0x40" nodeset="0x2" complete_nodeset="0x2"/>
        <object type="PU" os_index="7" cpuset="0x80" complete_cpuset="0x80" nodeset="0x2" complete_nodeset="0x2"/>
      </object>
      <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[80-8f]">
        <object type="PCIDev" pci_busid="0000:81:00.0" pci_type="0200 [15b3:1017] [0000:0000] 00" pci_link_speed="12.5">
          <object type="OSDev" name="mlx5_1" osdev_type="3"/>
        </object>
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[82-83]" pci_busid="0000:80:01.0" pci_type="0604 [10b5:8796] [0000:0000] 00">
          <object type="PCIDev" pci_busid="0000:82:00.0" pci_type="0302 [10de:1db5] [0000:0000] 00"/>
          <object type="PCIDev" pci_busid="0000:83:00.0" pci_type="0200 [15b3:1017] [0000:0000] 00" pci_link_speed="12.5">
            <object type="OSDev" name="mlx5_2" osdev_type="3"/>
          </object>
        </object>
      </object>
    </object>
  </object>
</topology>
