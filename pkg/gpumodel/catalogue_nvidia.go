package gpumodel

// A board with several GPUs (K80, M60, A16) has the size of one of them.
var nvidiaDataCentre = []row{
	// Kepler and Maxwell
	{"K1", 4, nil}, {"K2", 4, nil}, {"K340", 1, nil}, {"K520", 4, nil}, {"K10", 4, nil}, {"K20", 5, nil},
	{"K20C", 5, nil}, {"K20M", 5, nil}, {"K20S", 5, nil}, {"K20X", 6, nil}, {"K20XM", 6, nil}, {"K40", 12, nil},
	{"K40C", 12, nil}, {"K40M", 12, nil}, {"K40S", 12, nil}, {"K40T", 12, nil}, {"K80", 12, nil},
	{"M4", 4, nil}, {"M6", 8, nil}, {"M10", 8, nil}, {"M40", 12, []int{24}}, {"M60", 8, nil},
	// Pascal, Volta and Turing
	{"P4", 8, nil}, {"P6", 16, nil}, {"P10", 24, nil}, {"P40", 24, nil}, {"P100", 16, []int{12}},
	{"V100", 0, []int{16, 32}}, {"V100S", 32, nil}, {"T4", 16, nil}, {"T4G", 16, nil}, {"T10", 16, []int{24}},
	// Ampere
	{"A2", 16, nil}, {"A10", 24, nil}, {"A10G", 24, nil}, {"A10M", 0, []int{20, 24}}, {"A16", 16, nil},
	{"A30", 24, nil}, {"A30X", 24, nil}, {"A40", 48, nil}, {"A100", 0, []int{40, 64, 80}}, {"A100X", 80, nil},
	{"A800", 0, []int{40, 80}}, {"AX800", 80, nil},
	// Ada Lovelace
	{"L2", 24, nil}, {"L4", 24, nil}, {"L20", 48, nil}, {"L40", 48, nil}, {"L40G", 24, nil}, {"L40S", 48, nil},
	// Hopper
	{"H20", 96, []int{141}}, {"H100", 0, []int{64, 80, 94, 96}}, {"H200", 141, nil}, {"H800", 80, []int{94}},
	{"GH200", 0, []int{96, 144}},
	// Blackwell. Clouds quote different sizes for the 300s, so their names imply none.
	{"B100", 192, nil}, {"B200", 180, nil}, {"B300", 0, []int{288}}, {"GB200", 186, nil},
	{"GB300", 0, []int{288}},
	// Mining boards
	{"CMP30HX", 6, nil}, {"CMP40HX", 8, nil}, {"CMP50HX", 10, nil}, {"CMP70HX", 8, nil}, {"CMP90HX", 10, nil},
	{"CMP170HX", 8, nil},
}

var nvidiaWorkstation = []row{
	// Quadro
	{"K420", 0, []int{1, 2}}, {"K600", 1, nil}, {"K620", 2, nil}, {"K1200", 4, nil}, {"K2000", 2, nil},
	{"K2200", 4, nil}, {"K4000", 3, nil}, {"K4200", 4, nil}, {"K5000", 4, nil}, {"K5200", 8, nil},
	{"K6000", 12, nil},
	{"M2000", 4, nil}, {"M4000", 8, nil}, {"M5000", 8, nil}, {"M6000", 12, []int{24}},
	{"M1000M", 0, []int{2, 4}}, {"M1200", 4, nil}, {"M2000M", 4, nil}, {"M2200", 4, nil}, {"M3000M", 4, nil},
	{"M4000M", 4, nil}, {"M5000M", 8, nil},
	{"P400", 2, nil}, {"P500", 2, nil}, {"P520", 0, []int{2, 4}}, {"P600", 2, []int{4}}, {"P620", 2, []int{4}},
	{"P1000", 4, nil}, {"P2000", 5, []int{4}}, {"P2200", 5, nil}, {"P3000", 6, nil}, {"P3200", 6, nil},
	{"P4000", 8, nil}, {"P4200", 8, nil}, {"P5000", 16, nil}, {"P5200", 16, nil}, {"P6000", 24, nil},
	{"GP100", 16, nil}, {"GV100", 32, nil},
	{"T400", 2, []int{4}}, {"T400E", 4, nil}, {"T500", 0, []int{2, 4}}, {"T600", 4, nil}, {"T1000", 4, []int{8}},
	{"T2000", 4, nil},
	{"T550LAPTOP", 4, nil}, {"T600LAPTOP", 4, nil}, {"T1000LAPTOP", 4, nil}, {"T1200LAPTOP", 4, nil},
	{"T2000LAPTOP", 4, nil},
	{"RTX3000", 6, nil}, {"RTX4000", 8, nil}, {"RTX5000", 16, nil}, {"RTX6000", 24, nil}, {"RTX8000", 48, nil},
	{"RTX3000LAPTOP", 6, nil}, {"RTX4000LAPTOP", 8, nil}, {"RTX5000LAPTOP", 16, nil},
	// RTX Ampere
	{"RTXA400", 4, nil}, {"RTXA1000", 8, nil}, {"RTXA2000", 6, []int{12}}, {"RTXA4000", 16, nil},
	{"RTXA4000H", 16, nil}, {"RTXA4500", 20, nil}, {"RTXA5000", 24, nil}, {"RTXA5500", 24, nil},
	{"RTXA6000", 48, nil},
	{"RTXA500LAPTOP", 4, nil}, {"RTXA1000LAPTOP", 4, []int{6}}, {"RTXA2000LAPTOP", 4, []int{8}},
	{"RTXA3000LAPTOP", 6, []int{12}}, {"RTXA4000LAPTOP", 8, nil}, {"RTXA4500LAPTOP", 16, nil},
	{"RTXA5000LAPTOP", 16, nil}, {"RTXA5500LAPTOP", 16, nil},
	// RTX Ada
	{"RTX2000ADA", 16, nil}, {"RTX2000EADA", 16, nil}, {"RTX4000ADA", 20, nil}, {"RTX4500ADA", 24, nil},
	{"RTX5000ADA", 32, nil}, {"RTX5880ADA", 48, nil}, {"RTX6000ADA", 48, nil},
	{"RTX500ADALAPTOP", 4, nil}, {"RTX1000ADALAPTOP", 6, nil}, {"RTX2000ADALAPTOP", 8, nil},
	{"RTX3000ADALAPTOP", 8, nil}, {"RTX3500ADALAPTOP", 12, nil}, {"RTX4000ADALAPTOP", 12, nil},
	{"RTX5000ADALAPTOP", 16, nil},
	// RTX PRO Blackwell
	{"RTXPRO2000", 16, nil}, {"RTXPRO4000", 24, nil}, {"RTXPRO4500", 32, nil}, {"RTXPRO5000", 48, []int{72}},
	{"RTXPRO6000", 96, nil}, {"RTXPRO6000D", 84, nil}, {"RTX6000D", 84, nil},
	{"RTXPRO500LAPTOP", 6, nil}, {"RTXPRO1000LAPTOP", 8, nil}, {"RTXPRO2000LAPTOP", 8, nil},
	{"RTXPRO3000LAPTOP", 12, nil}, {"RTXPRO4000LAPTOP", 16, nil}, {"RTXPRO5000LAPTOP", 24, nil},
}

var nvidiaConsumer = []row{
	// TITAN
	{"GTXTITAN", 6, nil}, {"GTXTITANBLACK", 6, nil}, {"GTXTITANZ", 6, nil}, {"GTXTITANX", 12, nil},
	{"TITANX", 12, nil}, {"TITANXP", 12, nil}, {"TITANV", 12, []int{32}}, {"TITANRTX", 24, nil},
	// 700 and 900 series
	{"GT710", 0, []int{1, 2}}, {"GT730", 0, []int{1, 2, 4}}, {"GTX750", 0, []int{1, 2}},
	{"GTX750TI", 0, []int{2, 4}}, {"GTX760", 0, []int{2, 4}}, {"GTX770", 0, []int{2, 4}},
	{"GTX780", 0, []int{3, 6}}, {"GTX780TI", 3, nil},
	{"GTX950", 2, nil}, {"GTX960", 0, []int{2, 4}}, {"GTX970", 4, nil}, {"GTX980", 4, nil}, {"GTX980TI", 6, nil},
	{"GTX950M", 0, []int{2, 4}}, {"GTX960M", 0, []int{2, 4}}, {"GTX965M", 0, []int{2, 4}},
	{"GTX970M", 0, []int{3, 6}}, {"GTX980M", 0, []int{4, 8}},
	// 10 and 16 series
	{"GT1030", 2, nil}, {"GTX1050", 0, []int{2, 3, 4}}, {"GTX1050TI", 4, nil}, {"GTX1060", 0, []int{3, 5, 6}},
	{"GTX1070", 8, nil}, {"GTX1070TI", 8, nil}, {"GTX1080", 8, nil}, {"GTX1080TI", 11, nil},
	{"GTX1050LAPTOP", 0, []int{2, 4}}, {"GTX1050TILAPTOP", 4, nil}, {"GTX1060LAPTOP", 0, []int{3, 6}},
	{"GTX1070LAPTOP", 8, nil}, {"GTX1080LAPTOP", 8, nil},
	{"GTX1630", 4, nil}, {"GTX1650", 4, nil}, {"GTX1650TI", 4, nil}, {"GTX1650SUPER", 4, nil},
	{"GTX1660", 6, nil}, {"GTX1660TI", 6, nil}, {"GTX1660SUPER", 6, nil}, {"GTX1650LAPTOP", 4, nil},
	{"GTX1650TILAPTOP", 4, nil}, {"GTX1660TILAPTOP", 6, nil},
	{"MX150", 0, []int{2, 4}}, {"MX250", 0, []int{2, 4}}, {"MX330", 2, nil}, {"MX350", 2, nil},
	{"MX450", 2, nil}, {"MX550", 0, []int{2, 4}}, {"MX570", 0, []int{2, 4}},
	// 20 series
	{"RTX2050", 4, nil}, {"RTX2060", 0, []int{6, 12}}, {"RTX2060SUPER", 8, nil}, {"RTX2070", 8, nil},
	{"RTX2070SUPER", 8, nil}, {"RTX2080", 8, nil}, {"RTX2080SUPER", 8, nil}, {"RTX2080TI", 11, nil},
	{"RTX2050LAPTOP", 4, nil}, {"RTX2060LAPTOP", 6, nil}, {"RTX2070LAPTOP", 8, nil},
	{"RTX2070SUPERLAPTOP", 8, nil}, {"RTX2080LAPTOP", 8, nil}, {"RTX2080SUPERLAPTOP", 8, nil},
	// 30 series
	{"RTX3050", 0, []int{6, 8}}, {"RTX3060", 0, []int{8, 12}}, {"RTX3060TI", 8, nil}, {"RTX3070", 8, nil},
	{"RTX3070TI", 8, nil}, {"RTX3080", 0, []int{10, 12}}, {"RTX3080TI", 12, nil}, {"RTX3090", 24, nil},
	{"RTX3090TI", 24, nil},
	{"RTX3050LAPTOP", 4, []int{6}}, {"RTX3050ALAPTOP", 4, nil}, {"RTX3050TILAPTOP", 4, nil},
	{"RTX3060LAPTOP", 6, nil}, {"RTX3070LAPTOP", 8, nil}, {"RTX3070TILAPTOP", 8, nil},
	{"RTX3080LAPTOP", 0, []int{8, 16}}, {"RTX3080TILAPTOP", 16, nil},
	// 40 series
	{"RTX4060", 8, nil}, {"RTX4060TI", 0, []int{8, 16}}, {"RTX4070", 12, nil}, {"RTX4070SUPER", 12, nil},
	{"RTX4070TI", 12, nil}, {"RTX4070TISUPER", 16, nil}, {"RTX4080", 16, nil}, {"RTX4080SUPER", 16, nil},
	{"RTX4090", 24, nil}, {"RTX4090D", 24, nil},
	{"RTX4050LAPTOP", 6, nil}, {"RTX4060LAPTOP", 8, nil}, {"RTX4070LAPTOP", 8, nil}, {"RTX4080LAPTOP", 12, nil},
	{"RTX4090LAPTOP", 16, nil},
	// 50 series
	{"RTX5050", 8, nil}, {"RTX5060", 8, nil}, {"RTX5060TI", 0, []int{8, 16}}, {"RTX5070", 12, nil},
	{"RTX5070TI", 16, nil}, {"RTX5080", 16, nil}, {"RTX5090", 32, nil}, {"RTX5090D", 32, nil},
	{"RTX5090DV2", 24, nil},
	{"RTX5050LAPTOP", 8, nil}, {"RTX5060LAPTOP", 8, nil}, {"RTX5070LAPTOP", 8, nil},
	{"RTX5070TILAPTOP", 12, nil}, {"RTX5080LAPTOP", 16, nil}, {"RTX5090LAPTOP", 24, nil},
}

// The sizes are the whole machine's, so no name implies one.
var nvidiaUnified = []row{
	{"GB10", 0, []int{128}},
	{"JETSONNANO", 0, []int{2, 4}}, {"TX1", 0, []int{4}}, {"TX2", 0, []int{4, 8}},
	{"XAVIER", 0, []int{8, 16, 32, 64}}, {"AGXXAVIER", 0, []int{16, 32, 64}}, {"XAVIERNX", 0, []int{8, 16}},
	{"ORIN", 0, []int{4, 8, 16, 32, 64}}, {"AGXORIN", 0, []int{32, 64}}, {"ORINNX", 0, []int{8, 16}},
	{"ORINNANO", 0, []int{4, 8}}, {"THOR", 0, []int{64, 128}}, {"AGXTHOR", 0, []int{128}},
}
