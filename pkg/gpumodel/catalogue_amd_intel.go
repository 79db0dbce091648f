package gpumodel

var amdCards = []row{
	// Instinct
	{"MI6", 16, nil}, {"MI8", 4, nil}, {"MI25", 16, nil}, {"MI50", 0, []int{16, 32}}, {"MI60", 32, nil},
	{"MI100", 32, nil}, {"MI210", 64, nil}, {"MI250", 128, nil}, {"MI250X", 128, nil}, {"MI300X", 192, nil},
	{"MI308X", 192, nil}, {"MI325X", 256, nil}, {"MI350X", 288, nil}, {"MI355X", 288, nil},
	// Radeon Pro
	{"V340", 16, nil}, {"V520", 8, nil}, {"V620", 32, nil}, {"V710", 28, nil}, {"WX7100", 8, nil},
	{"WX8200", 8, nil}, {"WX9100", 16, nil}, {"W5500", 8, nil}, {"W5700", 8, nil}, {"W6400", 4, nil},
	{"W6600", 8, nil}, {"W6800", 32, nil}, {"W7400", 8, nil}, {"W7500", 8, nil}, {"W7600", 8, nil},
	{"W7700", 16, nil}, {"W7800", 32, []int{48}}, {"W7900", 48, nil}, {"R9700", 32, nil},
	// Radeon
	{"RX570", 0, []int{4, 8}}, {"RX580", 0, []int{4, 8}}, {"RX590", 8, nil}, {"RXVEGA56", 8, nil},
	{"RXVEGA64", 8, nil}, {"RADEONVII", 16, nil}, {"RX5500XT", 0, []int{4, 8}}, {"RX5600XT", 6, nil},
	{"RX5700", 8, nil}, {"RX5700XT", 8, nil},
	{"RX6400", 4, nil}, {"RX6500XT", 0, []int{4, 8}}, {"RX6600", 8, nil}, {"RX6600XT", 8, nil},
	{"RX6650XT", 8, nil}, {"RX6700", 10, nil}, {"RX6700XT", 12, nil}, {"RX6750XT", 12, nil}, {"RX6800", 16, nil},
	{"RX6800XT", 16, nil}, {"RX6900XT", 16, nil}, {"RX6950XT", 16, nil},
	{"RX7600", 8, nil}, {"RX7600XT", 16, nil}, {"RX7700XT", 12, nil}, {"RX7800XT", 16, nil},
	{"RX7900GRE", 16, nil}, {"RX7900XT", 20, nil}, {"RX7900XTX", 24, nil}, {"RX9060", 8, nil},
	{"RX9060XT", 0, []int{8, 16}}, {"RX9070", 16, nil}, {"RX9070GRE", 12, nil}, {"RX9070XT", 16, nil},
	{"RX6600M", 8, nil}, {"RX6700M", 10, nil}, {"RX6800M", 12, nil}, {"RX7600S", 8, nil}, {"RX7700S", 8, nil},
	{"RX7900M", 16, nil},
}

var amdUnified = []row{
	{"MI300A", 128, nil},
}

var intelCards = []row{
	{"GAUDI", 32, nil}, {"GAUDI2", 96, nil}, {"GAUDI3", 128, nil}, {"MAX1100", 48, nil}, {"MAX1350", 96, nil},
	{"MAX1550", 128, nil}, {"FLEX140", 6, nil}, {"FLEX170", 16, nil},
	{"ARCA310", 4, nil}, {"ARCA380", 6, nil}, {"ARCA580", 8, nil}, {"ARCA750", 8, nil},
	{"ARCA770", 0, []int{8, 16}}, {"ARCB570", 10, nil}, {"ARCB580", 12, nil},
	{"ARCPROA40", 6, nil}, {"ARCPROA50", 6, nil}, {"ARCPROA60", 12, nil}, {"ARCPROB50", 16, nil},
	{"ARCPROB60", 24, nil},
}
