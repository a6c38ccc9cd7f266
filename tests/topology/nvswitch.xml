<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0xf" complete_cpuset="0xf" nodeset="0x1" complete_nodeset="0x1">
    <object type="Package" os_index="0" cpuset="0xf" complete_cpuset="0xf" nodeset="0x1" complete_nodeset="0x1">
      <object type="NUMANode" os_index="0" cpuset="0xf" complete_cpuset="0xf" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="2" cpuset="0x4" complete_cpuset="0x4" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="3" cpuset="0x8" complete_cpuset="0x8" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[00-0f]">
        <object type="PCIDev" pci_busid="0000:01:00.0" pci_type="0302 [10de:1db5] [0000:0000] 00">
          <object type="OSDev" gp_index="100" name="nvml0" osdev_type="1"/>
        </object>
        <object type="PCIDev" pci_busid="0000:02:00.0" pci_type="0302 [10de:1db5] [0000:0000] 00">
          <object type="OSDev" gp_index="101" name="nvml1" osdev_type="1"/>
        </object>
        <object type="PCIDev" pci_busid="0000:03:00.0" pci_type="0302 [10de:1db5] [0000:0000] 00">
          <object type="OSDev" gp_index="102" name="nvml2" osdev_type="1"/>
        </object>
        <object type="PCIDev" gp_index="200" subtype="NVSwitch" pci_busid="0000:09:00.0" pci_type="0680 [10de:1af1] [0000:0000] 00"/>
      </object>
    </object>
  </object>
  <distances2hetero nbobjs="4" kind="25" name="NVLinkBandwidth">
    <indexes length="41">OSDev:100 OSDev:101 OSDev:102 PCIDev:200 </indexes>
    <u64values length="24">0     0     0     50000 </u64values>
    <u64values length="24">0     0     0     50000 </u64values>
    <u64values length="24">0     0     0     50000 </u64values>
    <u64values length="24">50000 50000 50000 0     </u64values>
  </distances2hetero>
</topology>
