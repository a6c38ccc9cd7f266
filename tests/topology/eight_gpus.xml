<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0xff" complete_cpuset="0xff" nodeset="0x3" complete_nodeset="0x3">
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
        <object type="PCIDev" pci_busid="0000:04:00.0" pci_type="0302 [10de:1db5] [0000:0000] 00">
          <object type="OSDev" gp_index="103" name="nvml3" osdev_type="1"/>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0xf0" complete_cpuset="0xf0" nodeset="0x2" complete_nodeset="0x2">
      <object type="NUMANode" os_index="1" cpuset="0xf0" complete_cpuset="0xf0" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" os_index="4" cpuset="0x10" complete_cpuset="0x10" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" os_index="5" cpuset="0x20" complete_cpuset="0x20" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" os_index="6" cpuset="0x40" complete_cpuset="0x40" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" os_index="7" cpuset="0x80" complete_cpuset="0x80" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[80-8f]">
        <object type="PCIDev" pci_busid="0000:81:00.0" pci_type="0302 [10de:1db5] [0000:0000] 00">
          <object type="OSDev" gp_index="104" name="nvml4" osdev_type="1"/>
        </object>
        <object type="PCIDev" pci_busid="0000:82:00.0" pci_type="0302 [10de:1db5] [0000:0000] 00">
          <object type="OSDev" gp_index="105" name="nvml5" osdev_type="1"/>
        </object>
        <object type="PCIDev" pci_busid="0000:83:00.0" pci_type="0302 [10de:1db5] [0000:0000] 00">
          <object type="OSDev" gp_index="106" name="nvml6" osdev_type="1"/>
        </object>
        <object type="PCIDev" pci_busid="0000:84:00.0" pci_type="0302 [10de:1db5] [0000:0000] 00">
          <object type="OSDev" gp_index="107" name="nvml7" osdev_type="1"/>
        </object>
      </object>
    </object>
  </object>
  <distances2hetero nbobjs="8" kind="25" name="NVLinkBandwidth">
    <indexes length="80">OSDev:100 OSDev:101 OSDev:102 OSDev:103 OSDev:104 OSDev:105 OSDev:106 OSDev:107 </indexes>
    <u64values length="48">0     25000 25000 25000 25000 0     0     0     </u64values>
    <u64values length="48">25000 0     25000 25000 0     25000 0     0     </u64values>
    <u64values length="48">25000 25000 0     25000 0     0     25000 0     </u64values>
    <u64values length="48">25000 25000 25000 0     0     0     0     25000 </u64values>
    <u64values length="48">25000 0     0     0     0     25000 25000 25000 </u64values>
    <u64values length="48">0     25000 0     0     25000 0     25000 25000 </u64values>
    <u64values length="48">0     0     25000 0     25000 25000 0     25000 </u64values>
    <u64values length="48">0     0     0     25000 25000 25000 25000 0     </u64values>
  </distances2hetero>
</topology>
